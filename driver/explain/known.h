// The values of a kernel that follow from its sizes, its integer scalars and the inputs that were
// given, worked out one op at a time.
#pragma once

#include "dialect/interpreter/memory.h"
#include "dialect/tile/tile.h"
#include "driver/explain/explanation.h"

namespace kiln::explain {

class Known {
public:
  /// `given` must outlive it.
  Known(tile::KernelOp kernel, const Card &card, const Values &given);

  /// Whether it has the elements of a tensor.
  bool holds(mlir::Value memory) const { return inputs.contains(memory); }
  /// Of a scalar.
  std::optional<int64_t> integer(mlir::Value value) const;
  void assign(mlir::Value scalar, Bits bits);
  /// Assigns all at once, as a loop may hand its values on in another order.
  void assign(mlir::ValueRange targets, mlir::ValueRange sources);
  void forget(mlir::ValueRange values);

  /// Works out the results of an op that has no regions, or else forgets them and gives false.
  bool evaluate(mlir::Operation *op);

private:
  /// Null if the value is absent or not known.
  const interpreter::Tile *find(mlir::Value value) const;
  bool compute(mlir::Operation *op, interpreter::Tile &result);
  bool load(tile::LoadOp op, interpreter::Tile &result);

  const Card &card;
  const Values &given;
  llvm::DenseMap<mlir::Value, interpreter::Tile> tiles;
  /// The given tensors that the kernel does not write.
  llvm::DenseMap<mlir::Value, interpreter::Buffer> inputs;
  interpreter::Memory memory;
};

} // namespace kiln::explain
