// The part of a program that some of its ops depend on, through operands and control flow.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

class Slice {
public:
  /// Values from outside `scope` count as given.
  explicit Slice(mlir::Operation *scope) : scope(scope) {}

  /// Adds an op, with all that decides its operands and whether it runs.
  void add(mlir::Operation *op);
  /// Adds all that decides a value.
  void add(mlir::Value value);

  bool contains(mlir::Value value) const { return values.contains(value); }
  bool contains(mlir::Operation *op) const { return ops.contains(op); }
  const llvm::DenseSet<mlir::Operation *> &operations() const { return ops; }

private:
  void follow();
  void addOp(mlir::Operation *op);
  void addSources(mlir::Value value);

  mlir::Operation *scope;
  llvm::DenseSet<mlir::Operation *> ops;
  llvm::DenseSet<mlir::Value> values;
  llvm::SmallVector<mlir::Value> pending;
};

/// Takes out of a block whatever is not in the slice. Control flow is left carrying undefined
/// values in place of those removed, until it is cleaned up.
void prune(mlir::Block &block, const Slice &slice);

/// Copies those ops of a block that are in the slice, with all that is inside them.
void cloneSlice(mlir::OpBuilder &builder, mlir::Block &block, const Slice &slice,
                mlir::IRMapping &values);

/// The operands whose values control flow passes to a result or block argument of an `scf` op.
llvm::SmallVector<mlir::OpOperand *> incoming(mlir::Value value);

} // namespace kiln::passes
