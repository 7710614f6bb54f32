// The bridge from MLIR's types and elementwise ops to the language's definition of numbers.
#pragma once

#include "dialect/tile/tile.h"
#include "runtime/base/numbers.h"

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Operation.h>

#include <optional>

namespace kiln::tile {

/// The element type of a scalar, tile or memory type. A signless integer takes `isUnsigned`.
DType dtypeOf(mlir::Type type, bool isUnsigned = false);

/// The signless type that holds a `DType` in a tile.
mlir::Type typeOf(DType type, mlir::MLIRContext *context);

/// The element type of a `!tile.memory`, which keeps its sign.
mlir::Type storageTypeOf(DType type, mlir::MLIRContext *context);

/// What an elementwise op of `tile`, `arith` or `math` does to each element; nothing for any other.
std::optional<Arithmetic> arithmeticOf(mlir::Operation *op);

/// What a combiner does to two elements of a type.
Arithmetic arithmeticOf(Combiner combiner, mlir::Type type);

/// What an atomic does to the old element and its value; nothing if it only stores the value.
std::optional<Opcode> opcodeOf(AtomicKind kind);

/// The bits of a scalar constant, or of every element of a splat.
Bits bitsOf(mlir::Attribute constant);

/// The constant of a scalar type with these bits.
mlir::TypedAttr constantOf(Bits bits, mlir::Type type);

} // namespace kiln::tile
