#include "passes/plan/progressions.h"

#include "passes/analysis/linear.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The most that a tensor map can skip.
constexpr int64_t maxStep = 8;

/// The step of each subscript, if there are gathers and each is a row of its own that has one.
std::optional<SmallVector<int64_t>> stepsOf(tile::Access access) {
  const SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  const int64_t rank = std::ssize(tile::shapeOf(access.getTile()));
  if (std::ssize(access.getStops()) == rank ||
      llvm::count_if(subscripts, std::not_fn(&tile::Subscript::isPoint)) != rank)
    return std::nullopt;
  SmallVector<int64_t> steps;
  for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
    int64_t step = 1;
    if (subscript.isGather()) {
      const bool isUnit = static_cast<int>(axis) == tile::factsOf(access.getMemory()).getUnitAxis();
      const std::optional<Linear> row = Linear::of(subscript.index);
      step = !isUnit && row && row->slopes.size() == 1 ? row->slopes[0] : 0;
    }
    if (step < 1 || step > maxStep)
      return std::nullopt;
    steps.push_back(step);
  }
  return steps;
}

} // namespace

SpacedLoad::SpacedLoad(tile::LoadOp original) : load(original) {
  const std::optional<SmallVector<int64_t>> found = stepsOf(original);
  if (!found)
    return;
  if (llvm::any_of(*found, [](int64_t step) { return step > 1; }))
    steps = *found;
  Operation *next = original->getNextNode();
  Writer writer(original);
  writer.setInsertionPoint(next);
  SmallVector<tile::Subscript> subscripts = tile::Access(original).getSubscripts();
  for (auto [subscript, extent] : llvm::zip(subscripts, tile::extentsOf(original.getMemory())))
    if (subscript.isGather())
      subscript = {Linear::of(subscript.index)->first(writer, writer.getI64Type()), extent,
                   subscript.axis};
  load = writer.make<tile::LoadOp>(original.getType(), original.getMemory(), subscripts,
                                   original.getMask(), original.getFill());
  load.setStagesAttr(original.getStagesAttr());
  for (Operation *op = load; op != original; op = op->getPrevNode())
    made.push_back(op);
}

SpacedLoad::~SpacedLoad() {
  for (Operation *op : made)
    if (op->use_empty())
      op->erase();
}

} // namespace kiln::passes
