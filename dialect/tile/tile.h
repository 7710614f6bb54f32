// The `tile` dialect: sequential programs on tiles. Each op is described in its TableGen file.
#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/SymbolTable.h>
#include <mlir/IR/TypeUtilities.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "dialect/tile/dialect.h.inc"
#include "dialect/tile/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/tile/attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/tile/types.h.inc"

namespace kiln::tile {

/// How an access indexes one axis of a tensor.
struct Subscript {
  /// The index of a point, the start of a span, or the index tile of a gather.
  mlir::Value index;
  /// Spans only: the first index that is out of bounds. It may lie beyond the span.
  mlir::Value stop;
  /// The first axis of the tile that this subscript runs along; -1 for a point.
  int64_t axis = -1;

  bool isPoint() const { return axis < 0; }
  bool isSpan() const { return static_cast<bool>(stop); }
  bool isGather() const { return !isPoint() && !isSpan(); }
  bool operator==(const Subscript &) const = default;
};

} // namespace kiln::tile

#include "dialect/tile/interfaces.h.inc"
#define GET_OP_CLASSES
#include "dialect/tile/ops.h.inc"

namespace kiln::tile {

/// The shape of a tile; empty for a scalar.
llvm::ArrayRef<int64_t> shapeOf(mlir::Type type);
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value value) { return shapeOf(value.getType()); }

/// The type of a tile, or `element` itself if the shape is empty.
mlir::Type tileType(llvm::ArrayRef<int64_t> shape, mlir::Type element);

/// The extents of a tensor in memory.
mlir::OperandRange extentsOf(mlir::Value memory);

/// What is known of a tensor's address, strides and extents.
FactsAttr factsOf(mlir::Value memory);

} // namespace kiln::tile
