#include "passes/support/forms.h"

#include "dialect/sched/layout_rules.h"

using namespace mlir;

namespace kiln::passes {
namespace {

struct Description {
  StringLiteral name;
  /// A pass that brings a kernel nearer to this form.
  StringLiteral pass;
};

constexpr auto descriptions = std::to_array<Description>({
    {"source", ""},
    {"normal", "expand-sorts and lower-reports"},
    {"warps", "configure-warps"},
    {"units", "choose-dots"},
    {"layouts", "assign-layouts"},
    {"exchanges", "lower-exchanges"},
    {"launches", "lower-grids"},
    {"channels", "make-channels"},
    {"roles", "split-roles"},
    {"offsets", "plan-memory"},
    {"final", "lower-guards"},
});

const Description &describe(Form form) { return descriptions[static_cast<size_t>(form)]; }

/// Whether an op gives a tile that has no layout, and one that has.
struct Tiles {
  bool bare = false, laidOut = false;
};

Tiles tilesOf(Operation *op) {
  Tiles tiles;
  for (unsigned i = 0; i < op->getNumResults(); ++i)
    if (auto tile = dyn_cast<RankedTensorType>(op->getResult(i).getType()))
      (tile.getEncoding() ? tiles.laidOut : tiles.bare) = true;
  return tiles;
}

/// The first form that an op keeps its kernel from reaching.
std::optional<Form> firstLacking(Operation *op, Tiles tiles) {
  auto grid = dyn_cast<tile::GridOp>(op);
  auto launch = dyn_cast<sched::LaunchOp>(op);
  auto channel = dyn_cast<sched::ChannelOp>(op);
  auto alloc = dyn_cast<sched::AllocOp>(op);
  if (isa<tile::SortOp, tile::PrintOp, tile::FailOp>(op))
    return Form::Normal;
  if (grid)
    return grid.getWarps() ? Form::Launches : Form::Warps;
  if (isa<tile::DotOp>(op))
    return Form::Units;
  if (tiles.bare)
    return Form::Layouts;
  if (tiles.laidOut && sched::needsExchange(op))
    return Form::Exchanges;
  if (isa<sched::FetchOp, sched::RelayOp>(op))
    return Form::Channels;
  if (channel && !channel.getSkewed() && channel.getParentOp().getOps<sched::RoleOp>().empty())
    return Form::Roles;
  auto combine = dyn_cast<sched::CombineOp>(op);
  if ((launch && !launch.getSharedBytes()) ||
      (combine && !(combine.getOffset() && combine.getBytes() && combine.getBarrier())) ||
      (alloc && !alloc.getOffset()) ||
      (channel && !(channel.getOffset() && (channel.getBarriers() || channel.getSkewed()))))
    return Form::Offsets;
  if (isa<sched::GuardOp>(op))
    return Form::Final;
  return std::nullopt;
}

/// The last form that an op shows its kernel to have been given.
Form lastShown(Operation *op, Tiles tiles) {
  if (isa<sched::WaitOp, sched::SkipOp, sched::StepOp>(op))
    return Form::Final;
  if (auto launch = dyn_cast<sched::LaunchOp>(op))
    return launch.getSharedBytes() ? Form::Offsets : Form::Launches;
  if (isa<sched::RoleOp>(op))
    return Form::Roles;
  if (isa<sched::ChannelOp>(op))
    return Form::Channels;
  if (tiles.laidOut)
    return Form::Layouts;
  return isa<sched::DotOp, sched::AllocOp, sched::FetchOp>(op) ? Form::Units : Form::Source;
}

} // namespace

std::optional<Form> formNamed(StringRef name) {
  const auto *found =
      llvm::find_if(descriptions, [&](const Description &form) { return form.name == name; });
  return found == descriptions.end()
             ? std::nullopt
             : std::optional(static_cast<Form>(found - descriptions.begin()));
}

LogicalResult verifyForm(tile::KernelOp kernel, Form from, Form until, StringRef user) {
  const Dialect *arithmetic = kernel.getContext()->getLoadedDialect<arith::ArithDialect>();
  const WalkResult walk = kernel.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
    const Tiles tiles = tilesOf(op);
    // Most ops are arithmetic on scalars, which every form allows.
    if (!tiles.bare && !tiles.laidOut && op->getDialect() == arithmetic)
      return WalkResult::advance();
    if (const std::optional<Form> lacking = firstLacking(op, tiles); lacking && *lacking <= from)
      return op->emitOpError() << "is not ready for " << user << ": it has yet to go through "
                               << describe(*lacking).pass;
    if (const Form shown = lastShown(op, tiles); shown > until)
      return op->emitOpError() << "comes too late for " << user
                               << ", which takes kernels no further than the form '"
                               << describe(until).name << "'";
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

} // namespace kiln::passes
