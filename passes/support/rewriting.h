// Shorthands for the IR that passes build.
#pragma once

#include "dialect/sched/sched.h"

#include <mlir/IR/PatternMatch.h>

namespace kiln::passes {

inline int64_t elementsOf(mlir::Value tile) {
  return mlir::ShapedType::getNumElements(tile::shapeOf(tile));
}

/// Of a tile that has a layout.
inline int64_t elementsPerThread(mlir::Value tile) {
  return layout::layoutOf(tile).count(layout::Owner::Register);
}

inline bool isTile(mlir::Value value) { return llvm::isa<mlir::RankedTensorType>(value.getType()); }

/// A builder that starts just before an op, and gives what it makes that op's location.
class Writer : public mlir::ImplicitLocOpBuilder {
public:
  explicit Writer(mlir::Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  template <class OpType, class... Args>
  OpType make(Args &&...args) {
    return OpType::create(*this, std::forward<Args>(args)...);
  }

  /// A scalar, or a tile of one value, with these bits.
  mlir::Value constant(mlir::Type type, uint64_t bits);
  /// Likewise, of the float nearest to a number.
  mlir::Value real(mlir::Type type, double value);
  mlir::Value index(int64_t value) { return constant(getI64Type(), value); }
  /// Repeats `source`, whose axes become `axes`, to a shape that may be empty.
  mlir::Value broadcast(mlir::Value source, llvm::ArrayRef<int64_t> shape,
                        llvm::ArrayRef<int64_t> axes = {});
  /// The tile whose elements are their own indices along one axis.
  mlir::Value indices(llvm::ArrayRef<int64_t> shape, int64_t axis);
  mlir::Value compare(mlir::arith::CmpIPredicate predicate, mlir::Value a, mlir::Value b) {
    return make<mlir::arith::CmpIOp>(predicate, a, b);
  }
  mlir::Value select(mlir::Value condition, mlir::Value a, mlir::Value b) {
    return make<mlir::arith::SelectOp>(condition, a, b);
  }
  /// Two values combined as a reduction would, and the value that changes nothing in that.
  mlir::Value combine(tile::Combiner combiner, mlir::Value a, mlir::Value b);
  mlir::Value identity(tile::Combiner combiner, mlir::Type type);
  mlir::Value clamp(mlir::Value value, int64_t low, int64_t high);
  /// A signed integer scalar at another width.
  mlir::Value resize(mlir::Value value, mlir::Type type);
  /// The bits of any value, zero-extended to an integer of this width.
  mlir::Value bits(mlir::Value value, unsigned width);

  /// Allocates a buffer and writes all of a tile or scalar to it.
  mlir::Value stage(mlir::Value value, sched::BufferType type);
  /// Reads all of a buffer.
  mlir::Value read(mlir::Value buffer, mlir::Type type);
};

/// A type of the same shape and layout with other elements.
mlir::Type withElement(mlir::Type type, mlir::Type element);

void replace(mlir::Operation *op, mlir::ValueRange values);

/// Gives an access other subscripts, and another mask or none.
void setSubscripts(tile::Access access, llvm::ArrayRef<tile::Subscript> subscripts,
                   mlir::Value mask);

/// Moves the spans of an access that run along an axis of its tile by `offset`, if that is not
/// null, and stops them `length` after their old start, if that is given. False if there are none.
bool moveSpans(tile::Access access, int64_t axis, mlir::Value offset,
               std::optional<int64_t> length);

/// Gives a grid a further axis, and returns the index along it.
mlir::Value insertAxis(tile::GridOp grid, unsigned position, mlir::Value count);
/// Puts the ops from `first` to `last`, whose results nothing else uses, in a branch.
void runOnlyIf(mlir::Value condition, mlir::Operation *first, mlir::Operation *last);

/// The ops of some types inside `scope`, in program order, so that a pass can change them.
template <class OpType>
llvm::SmallVector<OpType> collect(mlir::Operation *scope) {
  llvm::SmallVector<OpType> found;
  scope->walk<mlir::WalkOrder::PreOrder>([&](OpType op) { found.push_back(op); });
  return found;
}

/// Folds what `patterns` and the `scf` dialect know how to, and drops what is unused.
void cleanUp(mlir::Operation *scope, mlir::RewritePatternSet patterns);
void cleanUp(mlir::Operation *scope);

} // namespace kiln::passes
