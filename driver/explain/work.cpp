// Counts a call's arithmetic and traffic by following its control flow, and computing only the
// values on which that depends.
//
// A loop or grid axis whose counter decides no branch or bound inside it is followed once and
// counted for every iteration, so only loops like causal attention's are followed one by one.
// Where that takes too long, a sample of their iterations stands for all.
#include "dialect/tile/scalar.h"
#include "driver/explain/explain.h"
#include "driver/explain/known.h"
#include "driver/explain/rates.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/rewriting.h"

#include <fmt/format.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/TypeSwitch.h>
#include <llvm/Support/SaveAndRestore.h>

#include <random>

using namespace mlir;

namespace kiln::explain {
namespace {

/// About a second's worth of ops.
constexpr int64_t maxSteps = 20'000'000;
/// Computing this many elements of a tile takes as long as an op.
constexpr int64_t elementsPerStep = 8;

double elementsOf(Value value) {
  double elements = 1;
  for (const int64_t extent : tile::shapeOf(value))
    elements *= static_cast<double>(extent);
  return elements;
}

/// The values that a loop or a branch may hand on as one of its arguments or results.
SmallVector<Value> sourcesOf(Value value, Operation *owner) {
  const auto argument = dyn_cast<BlockArgument>(value);
  const unsigned number =
      argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  if (auto branch = dyn_cast<scf::IfOp>(owner))
    return {branch.thenYield().getOperand(number), branch.elseYield().getOperand(number)};
  if (auto loop = dyn_cast<scf::ForOp>(owner); loop && value != loop.getInductionVar()) {
    if (!argument)
      return {loop.getRegionIterArg(number)};
    return {loop.getInitArgs()[number - 1], loop.getYieldedValues()[number - 1]};
  }
  auto loop = dyn_cast<scf::WhileOp>(owner);
  if (!loop)
    return {};
  if (argument && argument.getOwner() == loop.getBeforeBody())
    return {loop.getInits()[number], loop.getYieldOp().getOperand(number)};
  return {loop.getConditionOp().getArgs()[number]};
}

/// The values on which some bound or branch depends. What comes of a tensor that is not known
/// cannot be worked out, so its other sources need not be either.
DenseSet<Value> decidingValues(tile::KernelOp kernel, const Known &known) {
  SmallVector<Value> pending;
  DenseSet<Value> unknowable;
  const auto isUnknowable = [&](Value value) { return unknowable.contains(value); };
  kernel.walk([&](Operation *op) {
    if (auto access = dyn_cast<tile::Access>(op);
        (access && !known.holds(access.getMemory())) ||
        (!op->getNumRegions() && llvm::any_of(op->getOperands(), isUnknowable)))
      unknowable.insert_range(op->getResults());
    if (isa<tile::GridOp, scf::IfOp>(op))
      llvm::append_range(pending, op->getOperands());
    if (auto test = dyn_cast<scf::ConditionOp>(op))
      pending.push_back(test.getCondition());
    if (auto loop = dyn_cast<scf::ForOp>(op))
      pending.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  });
  DenseSet<Value> deciding;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (isUnknowable(value) || !deciding.insert(value).second)
      continue;
    Operation *op = value.getDefiningOp();
    if (op && !op->getNumRegions())
      llvm::append_range(pending, op->getOperands());
    else
      pending.append(sourcesOf(value, op ? op : value.getParentBlock()->getParentOp()));
  }
  return deciding;
}

/// Scratch goes by the line that makes it, and by a number if that line makes several.
std::string nameOfTensor(Value memory) {
  Operation *op = memory.getDefiningOp();
  if (auto parameter = dyn_cast<tile::TensorOp>(op))
    return parameter.getName().str();
  const Place place = placeOf(op->getLoc());
  auto all = passes::collect<tile::ScratchOp>(op->getParentOfType<tile::KernelOp>());
  llvm::erase_if(all, [&](Operation *other) { return placeOf(other->getLoc()) != place; });
  const auto number = llvm::find(all, op) - all.begin() + 1;
  return fmt::format("scratch{} at {}", all.size() > 1 ? fmt::format(" {}", number) : "",
                     nameOf(place));
}

class Counter {
public:
  /// It follows at most `samples` iterations of a loop whose iterations it can take in any order.
  Counter(tile::KernelOp kernel, Target target, const Values &given, uint64_t samples)
      : card(cardOf(target)), known(kernel, card, given), deciding(decidingValues(kernel, known)),
        samples(samples) {
    follow(*kernel.getBody(), 1);
  }

  Work finish() {
    double moved = 0;
    for (const auto &[memory, traffic] : tensors) {
      const Work::Tensor &tensor = work.tensors.emplace_back(
          nameOfTensor(memory), traffic.read + traffic.written,
          std::min(traffic.read, traffic.size) + std::min(traffic.written, traffic.size));
      moved += tensor.movedBytes;
    }
    if (!dotSeconds.empty())
      work.dotType =
          std::ranges::max_element(dotSeconds, {}, [](auto &entry) { return entry.second; })->first;
    work.card = card.product;
    work.computeSeconds = std::max(tensorCoreSeconds, otherSeconds);
    work.memorySeconds = moved / card.bytesPerSecond;
    return work;
  }

private:
  struct Traffic {
    double size = 0, read = 0, written = 0;
  };

  /// `times` is how often the block runs with these values.
  void follow(Block &block, double times) {
    for (Operation &op : block) {
      ++steps;
      if (!op.getNumRegions() && op.getNumResults())
        evaluate(&op);
      TypeSwitch<Operation *>(&op)
          .Case<tile::GridOp, scf::ForOp, scf::IfOp, scf::WhileOp, tile::DotOp, tile::Access>(
              [&](auto op) { count(op, times); })
          .Default([&](Operation *op) { countArithmetic(op, times); });
    }
  }

  /// Host code also works out the extents of tensors.
  void evaluate(Operation *op) {
    const Value result = op->getResult(0);
    if (!deciding.contains(result) && (inGrid || !tile::shapeOf(result).empty()))
      return;
    if (known.evaluate(op))
      steps += static_cast<int64_t>(elementsOf(result)) / elementsPerStep;
  }

  /// Runs `body` for each of `range(start, stop, step)`, or once for all if neither the counter nor
  /// the `carried` values decide anything. False if it could not follow them to the end.
  bool repeat(Value counter, std::optional<int64_t> start, std::optional<int64_t> stop,
              std::optional<int64_t> step, ValueRange carried, double times,
              function_ref<void(double)> body) {
    if (!start || !stop || !step || *step < 1)
      return false;
    if (*stop <= *start)
      return true;
    const uint64_t count = (static_cast<uint64_t>(*stop) - *start - 1) / *step + 1;
    if (!decides(counter) && !decides(carried)) {
      body(times * static_cast<double>(count));
      return true;
    }
    // One iteration stands for each run. A fixed place in it would always be odd, or always even.
    const uint64_t run = decides(carried) ? 1 : (count - 1) / samples + 1;
    if (run > 1)
      work.counting = std::max(work.counting, Work::Counting::Sampled);
    for (uint64_t done = 0, length = 0; done < count; done += length, ++steps) {
      if (runsOut())
        return false;
      length = std::min(run, count - done);
      known.assign(counter, *start + (done + random() % length) * *step);
      body(times * static_cast<double>(length));
    }
    return true;
  }

  bool runsOut() {
    if (steps >= maxSteps)
      work.counting = Work::Counting::CutShort;
    return steps >= maxSteps;
  }

  bool decides(ValueRange values) const {
    return llvm::any_of(values, [&](Value value) { return deciding.contains(value); });
  }

  /// Gives a loop or a branch its results, if it was followed to the end.
  void leave(Operation *op, bool followed, ValueRange results) {
    // Once a loop is cut short, what depends on its results is unknown through no fault of its own.
    if (!followed && work.counting != Work::Counting::CutShort)
      work.leftOut.insert(placeOf(op->getLoc()));
    if (followed)
      known.assign(op->getResults(), results);
    else
      known.forget(op->getResults());
  }

  void count(tile::GridOp grid, double times, size_t axis = 0) {
    const llvm::SaveAndRestore inside(inGrid, true);
    if (axis == grid.getCounts().size())
      return follow(*grid.getBody(), times);
    const Value index = grid.getBody()->getArgument(axis);
    const bool followed = repeat(index, 0, known.integer(grid.getCounts()[axis]), 1, {}, times,
                                 [&](double inner) { count(grid, inner, axis + 1); });
    leave(grid, followed, {});
  }

  void count(scf::ForOp loop, double times) {
    const bool alike = !decides(loop.getBody()->getArguments());
    const ValueRange carried = alike ? ValueRange() : loop.getRegionIterArgs();
    known.assign(carried, loop.getInitArgs());
    const bool followed = repeat(loop.getInductionVar(), known.integer(loop.getLowerBound()),
                                 known.integer(loop.getUpperBound()), known.integer(loop.getStep()),
                                 carried, times, [&](double inner) {
                                   follow(*loop.getBody(), inner);
                                   known.assign(carried, loop.getYieldedValues());
                                 });
    leave(loop, followed, carried);
  }

  void count(scf::IfOp branch, double times) {
    const std::optional<int64_t> condition = known.integer(branch.getCondition());
    Block *taken = !condition ? nullptr : *condition ? branch.thenBlock() : branch.elseBlock();
    if (taken)
      follow(*taken, times);
    leave(branch, condition.has_value(), taken ? taken->back().getOperands() : ValueRange());
  }

  void count(scf::WhileOp loop, double times) {
    scf::ConditionOp test = loop.getConditionOp();
    known.assign(loop.getBeforeArguments(), loop.getInits());
    for (;;) {
      follow(*loop.getBeforeBody(), times);
      const std::optional<int64_t> goesOn = known.integer(test.getCondition());
      if (goesOn.value_or(0) == 0 || runsOut())
        return leave(loop, goesOn == 0, test.getArgs());
      known.assign(loop.getAfterArguments(), test.getArgs());
      follow(*loop.getAfterBody(), times);
      known.assign(loop.getBeforeArguments(), loop.getYieldOp().getOperands());
    }
  }

  /// Of a sparse matrix only the stored values count, which sparse tensor cores take at the rate
  /// at which dense ones take all.
  void count(tile::DotOp dot, double times) {
    const double flops =
        2 * times * elementsOf(dot) * static_cast<double>(tile::shapeOf(dot.getLhs())[1]);
    work.dotFlops += flops;
    const DType type = tile::dtypeOf(dot.getLhs().getType());
    const bool tf32 = type == DType::F32 && dot.getPrecision() == tile::Precision::Tf32;
    const std::string_view name = tf32 ? "tf32" : nameOf(type);
    const double seconds = flops / rateOf(card, name);
    (passes::obstacleToTensorCores(dot) ? otherSeconds : tensorCoreSeconds) += seconds;
    dotSeconds[name] += seconds;
  }

  void count(tile::Access access, double times) {
    const double elementBytes = bytesOf(tile::dtypeOf(access.getMemory().getType()));
    Traffic &traffic = tensors[access.getMemory()];
    traffic.size = elementBytes;
    for (const Value extent : tile::extentsOf(access.getMemory()))
      traffic.size *= static_cast<double>(std::max<int64_t>(known.integer(extent).value_or(0), 0));
    const double bytes = times * elementsOf(access.getTile()) * elementBytes;
    traffic.read += isa<tile::StoreOp>(access) ? 0 : bytes;
    traffic.written += isa<tile::LoadOp>(access) ? 0 : bytes;
  }

  void countArithmetic(Operation *op, double times) {
    if (auto sweep = dyn_cast<tile::SweepOp>(op))
      for (Operation &inner : sweep.getCombiner().front())
        countArithmetic(&inner, times * elementsOf(op->getOperand(0)));
    const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
    if (arithmetic && tile::shapeOf(op->getResult(0)).empty() &&
        !isa<tile::SweepOp>(op->getParentOp()))
      return;
    const bool computes =
        arithmetic
            ? !llvm::is_contained({Opcode::Cast, Opcode::Bitcast, Opcode::Select}, arithmetic->op)
            : isa<tile::ReduceOp, tile::ScanOp>(op);
    const DType type = computes ? tile::dtypeOf(op->getOperand(0).getType()) : DType::Bool;
    // A dot's count includes the sum that it is added to.
    const auto isDot = [](Value value) { return value.getDefiningOp<tile::DotOp>() != nullptr; };
    if (!isFloat(type) || (isa<arith::AddFOp>(op) && llvm::any_of(op->getOperands(), isDot)))
      return;
    const double each = arithmetic && arithmetic->op == Opcode::Fma ? 2 : 1;
    const double flops = each * times * elementsOf(op->getOperand(0));
    work.otherFlops += flops;
    otherSeconds += flops / (type == DType::F64 ? card.rateF64 : card.rateF32);
  }

  const Card &card;
  Known known;
  DenseSet<Value> deciding;
  uint64_t samples;
  std::mt19937_64 random;
  bool inGrid = false;
  std::map<std::string_view, double> dotSeconds;
  llvm::MapVector<Value, Traffic> tensors;
  Work work;
  double tensorCoreSeconds = 0, otherSeconds = 0;
  int64_t steps = 0;
};

} // namespace

Work countWork(tile::KernelOp kernel, Target target, const Values &values) {
  Work work;
  for (const uint64_t samples : {UINT64_MAX, uint64_t{1024}, uint64_t{16}}) {
    work = Counter(kernel, target, values, samples).finish();
    if (work.counting != Work::Counting::CutShort)
      break;
  }
  return work;
}

} // namespace kiln::explain
