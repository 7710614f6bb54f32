// Counts a call's arithmetic and traffic by following its scalar code, with tiles left out.
//
// A loop or grid axis whose counter decides no branch or bound inside it is followed once and
// counted for every trip, so only loops like causal attention's are followed trip by trip.
#include "dialect/tile/scalar.h"
#include "driver/explain/explain.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace kiln::explain {
namespace {

/// About a second's worth of ops.
constexpr int64_t maxSteps = 20'000'000;

double elementsOf(Value value) {
  double elements = 1;
  for (const int64_t extent : tile::shapeOf(value))
    elements *= static_cast<double>(extent);
  return elements;
}

/// The values on which some bound or branch depends.
DenseSet<Value> decidingValues(tile::KernelOp kernel) {
  SmallVector<Value> pending;
  kernel.walk([&](Operation *op) {
    if (isa<tile::GridOp, scf::IfOp>(op))
      llvm::append_range(pending, op->getOperands());
    if (auto loop = dyn_cast<scf::ForOp>(op))
      pending.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  });
  DenseSet<Value> deciding;
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (!deciding.insert(value).second || !op)
      continue;
    if (auto branch = dyn_cast<scf::IfOp>(op))
      for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
        pending.push_back(yield.getOperand(cast<OpResult>(value).getResultNumber()));
    else if (tile::arithmeticOf(op))
      llvm::append_range(pending, op->getOperands());
  }
  return deciding;
}

class Counter {
public:
  Counter(tile::KernelOp kernel, Target target, const Values &given)
      : card(cardOf(target)), given(given), deciding(decidingValues(kernel)) {
    follow(*kernel.getBody(), 1);
  }

  Work finish() {
    double moved = 0;
    for (const auto &[memory, traffic] : tensors) {
      auto parameter = memory.getDefiningOp<tile::TensorOp>();
      const Work::Tensor &tensor = work.tensors.emplace_back(
          parameter ? parameter.getName().str() : "scratch", traffic.read + traffic.written,
          std::min(traffic.read, traffic.size) + std::min(traffic.written, traffic.size));
      moved += tensor.movedBytes;
    }
    work.card = card.product;
    work.computeSeconds = std::max(tensorCoreSeconds, otherSeconds);
    work.memorySeconds = moved / card.bytesPerSecond;
    return work;
  }

private:
  struct Traffic {
    double size = 0, read = 0, written = 0;
  };

  std::optional<int64_t> integer(Value value) const {
    const auto found = known.find(value);
    return found == known.end() ? std::nullopt : std::optional<int64_t>(found->second);
  }

  void assign(Value value, std::optional<Bits> bits) {
    if (bits)
      known[value] = *bits;
    else
      known.erase(value);
  }

  /// `times` is how often the block runs with these values.
  void follow(Block &block, double times) {
    for (Operation &op : block) {
      ++steps;
      TypeSwitch<Operation *>(&op)
          .Case<arith::ConstantOp, tile::SizeOp, tile::ScalarOp, tile::SmCountOp>(
              [&](auto op) { assign(op, valueOf(op)); })
          .Case<tile::GridOp, scf::ForOp, scf::IfOp, scf::WhileOp, tile::DotOp, tile::Access>(
              [&](auto op) { count(op, times); })
          .Default([&](Operation *op) { countArithmetic(op, times); });
    }
  }

  static std::optional<Bits> valueOf(arith::ConstantOp op) {
    return tile::shapeOf(op).empty() ? std::optional(tile::bitsOf(op.getValue())) : std::nullopt;
  }
  std::optional<Bits> valueOf(tile::SmCountOp) const { return card.multiprocessors; }
  template <class Parameter>
  std::optional<Bits> valueOf(Parameter op) const {
    const auto found = given.find(std::string_view(op.getName()));
    if (found == given.end() || !isa<IntegerType>(op.getType()))
      return std::nullopt;
    return found->second & llvm::maskTrailingOnes<Bits>(op.getType().getIntOrFloatBitWidth());
  }

  void repeat(Value counter, std::optional<int64_t> start, std::optional<int64_t> stop,
              std::optional<int64_t> step, double times, function_ref<void(double)> body) {
    if (!start || !stop || !step || *step < 1) {
      work.complete = false;
      return;
    }
    if (*stop <= *start)
      return;
    const uint64_t trips = (static_cast<uint64_t>(*stop) - *start - 1) / *step + 1;
    if (!deciding.contains(counter))
      return body(times * static_cast<double>(trips));
    uint64_t trip = 0;
    for (; trip < trips && steps < maxSteps; ++trip, ++steps) {
      assign(counter, *start + trip * *step);
      body(times);
    }
    work.complete &= trip == trips;
  }

  void count(tile::GridOp grid, double times, size_t axis = 0) {
    if (axis == grid.getCounts().size())
      return follow(*grid.getBody(), times);
    repeat(grid.getBody()->getArgument(axis), 0, integer(grid.getCounts()[axis]), 1, times,
           [&](double inner) { count(grid, inner, axis + 1); });
  }

  void count(scf::ForOp loop, double times) {
    repeat(loop.getInductionVar(), integer(loop.getLowerBound()), integer(loop.getUpperBound()),
           integer(loop.getStep()), times, [&](double inner) { follow(*loop.getBody(), inner); });
  }

  void count(scf::IfOp branch, double times) {
    const std::optional<int64_t> condition = integer(branch.getCondition());
    work.complete &= condition.has_value();
    Block *taken = !condition ? nullptr : *condition ? branch.thenBlock() : branch.elseBlock();
    if (taken)
      follow(*taken, times);
    for (const OpResult result : branch.getResults())
      assign(result, taken ? integer(taken->getTerminator()->getOperand(result.getResultNumber()))
                           : std::nullopt);
  }

  void count(scf::WhileOp, double) { work.complete = false; }

  /// Of a sparse matrix only the stored values count, which sparse tensor cores take at the rate
  /// at which dense ones take all.
  void count(tile::DotOp dot, double times) {
    const double flops =
        2 * times * elementsOf(dot) * static_cast<double>(tile::shapeOf(dot.getLhs())[1]);
    work.dotFlops += flops;
    const DType type = tile::dtypeOf(dot.getLhs().getType());
    if (type == DType::F32 && dot.getPrecision() == tile::Precision::Tf32)
      tensorCoreSeconds += flops / card.rateTf32;
    else if (bytesOf(type) == 1 || type == DType::F16 || type == DType::BF16)
      tensorCoreSeconds += flops / (bytesOf(type) == 1 ? card.rate8 : card.rate16);
    else
      otherSeconds += flops / (bytesOf(type) == 8 ? card.rateF64 : card.rateF32);
  }

  void count(tile::Access access, double times) {
    const double elementBytes = bytesOf(tile::dtypeOf(access.getMemory().getType()));
    Traffic &traffic = tensors[access.getMemory()];
    traffic.size = elementBytes;
    for (const Value extent : tile::extentsOf(access.getMemory()))
      traffic.size *= static_cast<double>(std::max<int64_t>(integer(extent).value_or(0), 0));
    const double bytes = times * elementsOf(access.getTile()) * elementBytes;
    traffic.read += isa<tile::StoreOp>(access) ? 0 : bytes;
    traffic.written += isa<tile::LoadOp>(access) ? 0 : bytes;
  }

  void countArithmetic(Operation *op, double times) {
    const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
    if (arithmetic && tile::shapeOf(op->getResult(0)).empty())
      return evaluateScalar(op, *arithmetic);
    const bool computes = arithmetic
                              ? arithmetic->op < Opcode::Cast || arithmetic->op == Opcode::Fma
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

  void evaluateScalar(Operation *op, Arithmetic arithmetic) {
    std::array<Bits, 3> operands{};
    for (auto [bits, operand] : llvm::zip(operands, op->getOperands())) {
      const std::optional<int64_t> value = integer(operand);
      if (!value)
        return assign(op->getResult(0), std::nullopt);
      bits = *value;
    }
    assign(op->getResult(0), evaluate(arithmetic, operands[0], operands[1], operands[2]));
  }

  const Card &card;
  const Values &given;
  DenseSet<Value> deciding;
  DenseMap<Value, Bits> known;
  llvm::MapVector<Value, Traffic> tensors;
  Work work;
  double tensorCoreSeconds = 0, otherSeconds = 0;
  int64_t steps = 0;
};

} // namespace

Work countWork(tile::KernelOp kernel, Target target, const Values &values) {
  return Counter(kernel, target, values).finish();
}

} // namespace kiln::explain
