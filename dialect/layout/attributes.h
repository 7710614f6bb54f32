// Layouts as MLIR attributes.
#pragma once

#include "dialect/layout/layout.h"

#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/TensorEncoding.h>
#include <mlir/IR/Value.h>

#include "dialect/layout/dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/layout/attributes.h.inc"

namespace kiln::layout {

/// The layout of a tile that has one. A scalar's is that of one warp of replicas.
Layout layoutOf(mlir::Value value);

/// A tile type with this layout; a scalar type stays as it is.
mlir::Type withLayout(mlir::Type type, const Layout &layout);

} // namespace kiln::layout
