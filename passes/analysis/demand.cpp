#include "passes/analysis/demand.h"

#include "dialect/sched/sched.h"
#include "passes/analysis/linear.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// How many positions come before a span's stop, if that difference cannot wrap.
std::optional<Linear> lengthOf(const tile::Subscript &span, const Integers &integers) {
  constexpr int64_t far = int64_t{1} << 61;
  for (const Value end : {span.index, span.stop})
    if (integers[end].low < -far || integers[end].high > far)
      return std::nullopt;
  return Linear::of(span.stop)->plus(*Linear::of(span.index), -1);
}

/// Follows the positions from `length` on, along one axis of each tile or buffer that they reach.
class Tail {
public:
  Tail(Linear length, const Integers &integers) : length(std::move(length)), integers(integers) {}

  bool isUnused(Value tile, int64_t axis) {
    reach(tile, axis);
    while (!pending.empty()) {
      const auto [value, along] = pending.pop_back_val();
      for (OpOperand &use : value.getUses())
        if (!follow(use, along))
          return false;
    }
    return true;
  }

private:
  bool reach(Value value, int64_t axis) {
    if (reached.insert({value, axis}).second)
      pending.emplace_back(value, axis);
    return true;
  }

  /// False if the use may let those positions decide others, or memory.
  bool follow(OpOperand &use, int64_t axis) {
    return llvm::TypeSwitch<Operation *, bool>(use.getOwner())
        .Case([&](tile::StoreOp store) {
          return &use == &store.getValueMutable() && stopsInTime(store, axis);
        })
        .Case([&](tile::PermuteOp permute) {
          return tile::shapeOf(permute).size() == 2 && permute.getOrder()[0] == 1 &&
                 reach(permute, 1 - axis);
        })
        .Case([&](sched::WriteOp write) {
          auto buffer = write.getBuffer().getDefiningOp<sched::AllocOp>();
          return use.get() == write.getBuffer() ||
                 (buffer && buffer->getBlock() == write->getBlock() &&
                  tile::shapeOf(use.get()) == buffer.getType().getShape() &&
                  llvm::count_if(buffer->getUsers(), llvm::IsaPred<sched::WriteOp>) == 1 &&
                  llvm::all_of(write.getOffsets(), [](int64_t offset) { return offset == 0; }) &&
                  reach(buffer, axis));
        })
        .Case([&](sched::ViewOp view) {
          const sched::BufferType from = view.getSource().getType(), to = view.getType();
          const bool transposes = from.getShape().size() == 2 && from.getInner() != to.getInner() &&
                                  llvm::equal(llvm::reverse(from.getShape()), to.getShape());
          return transposes && reach(view, 1 - axis);
        })
        .Case([&](sched::DotOp dot) { return followDot(dot, use, axis); })
        .Case([&](scf::ForOp loop) {
          return reach(loop.getTiedLoopRegionIterArg(&use), axis) &&
                 reach(loop.getTiedLoopResult(&use), axis);
        })
        .Case([&](scf::YieldOp yield) {
          auto loop = dyn_cast<scf::ForOp>(yield->getParentOp());
          return loop && isSameThroughout(loop) &&
                 reach(loop.getRegionIterArg(use.getOperandNumber()), axis) &&
                 reach(loop.getResult(use.getOperandNumber()), axis);
        })
        .Default([&](Operation *op) {
          return op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op) &&
                 op->getNumResults() == 1 && reach(op->getResult(0), axis);
        });
  }

  bool followDot(sched::DotOp dot, OpOperand &use, int64_t axis) {
    if (tile::shapeOf(dot).size() != 2 || dot.getMetadata() || dot.getFirstColumn() != 0)
      return false;
    if (&use != &dot.getLhsMutable() && &use != &dot.getRhsMutable())
      return reach(dot, axis);
    const int64_t summed = &use == &dot.getLhsMutable() ? 1 : 0;
    return axis != summed && reach(dot, dot.getTransposed() ? 1 - axis : axis);
  }

  bool isSameThroughout(scf::ForOp loop) const {
    return llvm::all_of(length.terms,
                        [&](Linear::Term term) { return loop.isDefinedOutsideOfLoop(term.first); });
  }

  bool stopsInTime(tile::Access store, int64_t axis) const {
    return llvm::any_of(store.getSubscripts(), [&](const tile::Subscript &span) {
      const std::optional<Linear> stored =
          span.isSpan() && span.axis == axis ? lengthOf(span, integers) : std::nullopt;
      return stored && stored->plus(length, -1).asConstant() == 0;
    });
  }

  const Linear length;
  const Integers &integers;
  DenseSet<std::pair<Value, int64_t>> reached;
  SmallVector<std::pair<Value, int64_t>> pending;
};

} // namespace

bool isUnusedPastStop(tile::LoadOp load, int64_t axis, const Integers &integers) {
  const tile::Subscript span = tile::Access(load).getSubscripts()[axis];
  const std::optional<Linear> length = lengthOf(span, integers);
  return length && Tail(*length, integers).isUnused(load, span.axis);
}

} // namespace kiln::passes
