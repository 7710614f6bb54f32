#include "passes/analysis/cost.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/usage.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"
#include "runtime/base/call.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using Id = Counts::Id;
using Kind = Counts::Node::Kind;

/// The scalars of a kernel as counts, in its first program or in its last.
class Formulas {
public:
  Formulas(const Signature &signature, Counts &counts, bool last)
      : signature(signature), counts(counts), last(last) {}

  Id constant(int64_t value) { return counts.add({.value = static_cast<Bits>(value)}); }

  Id apply(Opcode op, Id a, Id b) {
    if (op == Opcode::Mul && (a == constant(1) || b == constant(1)))
      return a == constant(1) ? b : a;
    return counts.add({Kind::Operation, 0, {op, DType::I64, DType::I64}, {a, b, a}});
  }

  /// Nothing if it depends on memory, or on what a loop carries.
  std::optional<Id> of(Value value, int depth = 0) {
    constexpr int deepest = 64;
    if (const auto found = known.find(value); found != known.end())
      return found->second;
    const std::optional<Id> id =
        depth < deepest && value.getType().isInteger() ? expand(value, depth + 1) : std::nullopt;
    return known[value] = id;
  }

  Id iterations(Operation *op) {
    auto loop = dyn_cast<scf::ForOp>(op);
    const std::optional<Id> step = loop ? of(loop.getStep()) : std::nullopt;
    if (!step) {
      guessed.insert(op);
      return constant(guessedIterations);
    }
    const std::optional<Id> start = of(loop.getLowerBound()), stop = of(loop.getUpperBound());
    if (!start || !stop) {
      guessed.insert(op);
      return apply(Opcode::CeilDiv, guessLength(loop, *step), *step);
    }
    return apply(Opcode::CeilDiv, *start == constant(0) ? *stop : apply(Opcode::Sub, *stop, *start),
                 *step);
  }

  DenseSet<Operation *> guessed;

private:
  static constexpr int64_t guessedIterations = 16;

  /// A loop whose ends come from memory is taken to run over a few thousand indices.
  Id guessLength(scf::ForOp loop, Id step) {
    constexpr int64_t indices = 2048;
    const Id guess = step == constant(1) ? constant(guessedIterations) : constant(indices);
    auto launch = loop->getParentOfType<sched::LaunchOp>();
    if (const std::optional<Id> dealt = launch ? guessDealt(loop, launch, indices) : std::nullopt)
      return *dealt;
    return launch && launch.getTogether()
               ? apply(Opcode::CeilDiv, guess, of(launch.getCluster()).value_or(constant(1)))
               : guess;
  }

  /// A loop that deals tiles round the multiprocessors has fewer of them if they are larger, so its
  /// length follows from a guess at the counts that it loads.
  std::optional<Id> guessDealt(scf::ForOp loop, sched::LaunchOp launch, int64_t count) {
    Slice bound(launch);
    bound.add(loop.getUpperBound());
    Formulas guessing(signature, counts, last);
    bool deals = false;
    for (Operation *op : bound.operations()) {
      if (isa<tile::LoadOp>(op))
        guessing.known[op->getResult(0)] = constant(count);
      for (const Value operand : op->getOperands()) {
        deals |= operand.getDefiningOp<tile::SmCountOp>() != nullptr;
        if (isa<BlockArgument>(operand))
          guessing.known[operand] = constant(0);
      }
    }
    return deals ? guessing.of(loop.getUpperBound()) : std::nullopt;
  }

  std::optional<Id> expand(Value value, int depth) {
    Operation *op = value.getDefiningOp();
    if (auto loop = scf::getForInductionVarOwner(value)) {
      const std::optional<Id> start = of(loop.getLowerBound(), depth),
                              stop = of(loop.getUpperBound(), depth);
      return start && stop
                 ? std::optional(apply(Opcode::Shr, apply(Opcode::Add, *start, *stop), constant(1)))
                 : std::nullopt;
    }
    if (auto literal = dyn_cast_if_present<arith::ConstantOp>(op))
      return counts.add({.value = tile::bitsOf(literal.getValue())});
    if (isa_and_present<tile::SizeOp, tile::ScalarOp>(op))
      return counts.add(
          {Kind::Argument,
           positionOf(signature, op->getAttrOfType<StringAttr>("name").getValue()).value()});
    if (isa_and_present<tile::SmCountOp>(op))
      return counts.add({Kind::SmCount});
    if (auto piece = dyn_cast_if_present<sched::PieceOp>(op))
      return value == piece.getCount() ? of(piece.getSteps(), depth) : constant(0);
    if (auto program = dyn_cast_if_present<sched::ProgramOp>(op)) {
      // The blocks of a cluster that work together take as long as the first.
      const unsigned axis = cast<OpResult>(value).getResultNumber();
      const std::optional<Id> count = of(program.getCounts()[axis], depth);
      if (!last || (axis + 1 == program.getNumResults() &&
                    op->getParentOfType<sched::LaunchOp>().getTogether()))
        return constant(0);
      return count ? std::optional(apply(Opcode::Sub, *count, constant(1))) : std::nullopt;
    }
    // A grid that is cut off at the most blocks is refused, and so is no faster for it.
    if (auto least = dyn_cast_if_present<arith::MinSIOp>(op);
        least && constantInteger(least.getRhs()) >= std::numeric_limits<int32_t>::max())
      return of(least.getLhs(), depth);
    const std::optional<Arithmetic> arithmetic = op ? tile::arithmeticOf(op) : std::nullopt;
    if (!arithmetic)
      return std::nullopt;
    Counts::Node node{Kind::Operation, 0, *arithmetic};
    for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
      const std::optional<Id> id = of(operand, depth);
      if (!id)
        return std::nullopt;
      std::fill(node.operands.begin() + number, node.operands.end(), *id);
    }
    return counts.add(node);
  }

  const Signature &signature;
  Counts &counts;
  const bool last;
  DenseMap<Value, std::optional<Id>> known;
};

class Estimator {
public:
  Estimator(const Signature &signature, Counts &counts)
      : first(signature, counts, /*last=*/false), last(signature, counts, /*last=*/true) {}

  void followHost(Block &block, Id times) {
    for (Operation &op : block) {
      if (auto launch = dyn_cast<sched::LaunchOp>(op))
        add(launch, times);
      else if (op.getNumRegions())
        for (Region &region : op.getRegions())
          for (Block &inner : region)
            followHost(inner, first.apply(Opcode::Mul, times, runsOf(region)));
    }
  }

  const DenseSet<Operation *> &guessed() const { return first.guessed; }

  Estimate estimate;

private:
  using Runs = std::pair<Id, Id>;

  Id runsOf(Region &region) {
    auto branch = dyn_cast<scf::IfOp>(region.getParentOp());
    if (!branch)
      return first.iterations(region.getParentOp());
    const std::optional<Id> taken = first.of(branch.getCondition());
    if (!taken)
      return first.constant(1);
    return region.getRegionNumber() == 0 ? *taken
                                         : first.apply(Opcode::Sub, first.constant(1), *taken);
  }

  /// Both sides of a program's branches count. The loops of a producer meet those of its consumers
  /// in one stretch, since they have the same counts.
  void followProgram(Block &block, Runs runs,
                     llvm::MapVector<Runs, SmallVector<Operation *>> &stretches) {
    const bool hasRoles = !block.getOps<sched::RoleOp>().empty();
    for (Operation &op : block) {
      Runs inner = runs;
      if (isa<scf::ForOp, scf::WhileOp>(op) && !isProgramLoop(&op))
        inner = {first.apply(Opcode::Mul, runs.first, first.iterations(&op)),
                 last.apply(Opcode::Mul, runs.second, last.iterations(&op))};
      if (isa<sched::CombineOp>(op)) {
        // It costs next to nothing in a cluster of one block.
        const Id blocks = first.of(op.getParentOfType<sched::LaunchOp>().getCluster())
                              .value_or(first.constant(2));
        const Id any = first.apply(Opcode::Min, first.apply(Opcode::Sub, blocks, first.constant(1)),
                                   first.constant(1));
        inner = {first.apply(Opcode::Mul, runs.first, any),
                 first.apply(Opcode::Mul, runs.second, any)};
      }
      if (!op.getNumRegions())
        stretches[inner].push_back(&op);
      else if (isa<scf::ForOp>(op) && loopDepth(&op) > 0)
        stretches[runs].push_back(&op);
      // What a launch with roles does ahead of them, it does once.
      if (hasRoles && !isa<sched::RoleOp>(op))
        continue;
      for (Region &region : op.getRegions())
        for (Block &body : region)
          followProgram(body, inner, stretches);
    }
  }

  Id bytesOf(sched::LaunchOp launch) {
    llvm::SetVector<Value> tensors;
    launch.walk([&](Operation *op) {
      for (const Value operand : op->getOperands())
        if (auto map = operand.getDefiningOp<sched::TensorMapOp>();
            map || isa<tile::MemoryType>(operand.getType()))
          tensors.insert(map ? map.getMemory() : operand);
    });
    SmallVector<Id> sizes;
    for (const Value tensor : tensors) {
      Id &size = sizes.emplace_back(first.constant(kiln::bytesOf(tile::dtypeOf(tensor.getType()))));
      for (const Value extent : tile::extentsOf(tensor))
        size = first.apply(Opcode::Mul, size, first.of(extent).value_or(first.constant(1)));
    }
    return std::accumulate(sizes.begin(), sizes.end(), first.constant(0),
                           [&](Id a, Id b) { return first.apply(Opcode::Add, a, b); });
  }

  /// One if the rows of a copy's tensor, were they dense, would not start on lines; or else zero.
  std::optional<Id> straddles(sched::CopyOp copy) {
    const Value tensor = copy.getMap().getDefiningOp<sched::TensorMapOp>().getMemory();
    const Value length = tile::extentsOf(tensor)[tile::factsOf(tensor).getUnitAxis()];
    // Short rows are read whole, and so share their lines.
    const std::optional<Id> id = constantInteger(length) ? std::nullopt : first.of(length);
    if (!id)
      return std::nullopt;
    const Id perLine = first.constant(lineBytes / kiln::bytesOf(tile::dtypeOf(tensor.getType())));
    return first.apply(Opcode::Min, first.apply(Opcode::Mod, *id, perLine), first.constant(1));
  }

  void add(sched::LaunchOp op, Id times) {
    const Meter meter(op);
    const Id one = first.constant(1);
    Estimate::Launch &launch = estimate.launches.emplace_back(meter.launch());
    launch.times = times;
    launch.programs =
        first.of(op.getBlocks()).value_or(first.constant(sched::cardAt(op).multiprocessors));
    launch.bytes = bytesOf(op);
    llvm::MapVector<Runs, SmallVector<Operation *>> stretches;
    followProgram(*op.getBody(), {one, one}, stretches);
    for (const auto &[runs, ops] : stretches) {
      launch.stretches.push_back({runs.first, runs.second, meter.usageOf(ops)});
      for (Operation *any : ops)
        if (auto copy = dyn_cast<sched::CopyOp>(any))
          if (const std::optional<Id> odd = straddles(copy))
            launch.stretches.push_back({first.apply(Opcode::Mul, runs.first, *odd),
                                        first.apply(Opcode::Mul, runs.second, *odd),
                                        meter.usageOfStraddling(copy)});
    }
    for (const sched::CombineOp combine : collect<sched::CombineOp>(op)) {
      const Id others =
          first.apply(Opcode::Sub, first.of(op.getCluster()).value_or(first.constant(2)), one);
      launch.stretches.push_back({others, others, meter.usageOfSender(combine)});
    }
  }

  Formulas first, last;
};

} // namespace

Estimate estimate(tile::KernelOp kernel, const Signature &signature, Counts &counts,
                  DenseSet<Operation *> *guessed) {
  Estimator estimator(signature, counts);
  estimator.followHost(*kernel.getBody(), counts.add({.value = 1}));
  if (guessed)
    guessed->insert_range(estimator.guessed());
  return estimator.estimate;
}

} // namespace kiln::passes
