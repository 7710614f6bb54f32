#include "passes/analysis/tolerance.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/slice.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace kiln::passes {
namespace {

enum Fate : uint8_t {
  /// It is rounded to 16 bits or fewer.
  Rounded = 1,
  /// To 8 bits.
  Quantised = 2,
  /// Its own bits show: it is stored whole, or meets the edge of a function's domain. A sum or an
  /// extreme along an axis hides them.
  Shown = 4,
  /// It decides something, so that an error of one ulp may become a large one.
  Decides = 8,
};

bool isReal(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

/// What an op itself makes of a float operand.
unsigned fateIn(Operation *op) {
  if (isa<tile::Access, tile::PrintOp>(op))
    return Shown;
  if (isa<tile::SortOp>(op))
    return Decides;
  if (auto sweep = dyn_cast<tile::SweepOp>(op)) {
    unsigned fates = 0;
    for (Operation &inner : sweep.getCombiner().front())
      if (llvm::any_of(inner.getOperands(), isReal))
        fates |= fateIn(&inner) & (Shown | Decides);
    return fates;
  }
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  if (!arithmetic)
    return 0;
  if (isa<arith::CmpFOp>(op)) {
    const double other = constantReal(op->getOperand(1)).value_or(1);
    return std::isinf(other) ? 0 : other == 0 ? Shown : Decides;
  }
  if (arithmetic->op == Opcode::Cast && isFloat(arithmetic->result))
    return arithmetic->result == DType::E8M0 ? Decides
           : isFp8(arithmetic->result)       ? Rounded | Quantised
                                             : (bytesOf(arithmetic->result) == 2 ? Rounded : 0);
  using enum Opcode;
  if (llvm::is_contained({Cast, Bitcast, Floor, Ceil, Round, Trunc, Mod}, arithmetic->op))
    return Decides;
  if (arithmetic->op == Sqrt || arithmetic->op == Rsqrt)
    return isAtLeastOne(op->getOperand(0)) ? 0 : Shown;
  return llvm::is_contained({Log, Log2, Log1p, Atan2, Pow}, arithmetic->op) ? Shown : 0;
}

} // namespace

bool isAtLeastOne(Value value) {
  auto sum = value.getDefiningOp<arith::AddFOp>();
  return sum && llvm::any_of(llvm::seq(2U), [&](unsigned side) {
           return constantReal(sum->getOperand(side)).value_or(0) >= 1 &&
                  isa_and_present<math::ExpOp, tile::Exp2Op>(
                      sum->getOperand(1 - side).getDefiningOp());
         });
}

Tolerances::Tolerances(tile::KernelOp kernel) {
  kernel.walk([&](Operation *op) {
    for (const Value operand : op->getOperands())
      if (isReal(operand))
        note(operand, fateIn(op));
  });
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    const unsigned fates = known[value];
    for (OpOperand *operand : incoming(value))
      note(operand->get(), fates);
    Operation *op = value.getDefiningOp();
    if (!op || isa<RegionBranchOpInterface>(op) || (fateIn(op) & Rounded))
      continue;
    auto dot = dyn_cast<tile::DotOp>(op);
    for (const Value operand : op->getOperands()) {
      const bool summed = isa<tile::ReduceOp>(op) || (dot && operand != dot.getAccumulator());
      if (isReal(operand))
        note(operand, summed ? fates & ~Shown : fates);
    }
  }
}

void Tolerances::note(Value value, unsigned fates) {
  if (unsigned &own = known[value]; fates & ~own) {
    own |= fates;
    pending.push_back(value);
  }
}

bool Tolerances::allowsFunction(Value value) const {
  return (known.lookup(value) & ~Quantised) == Rounded;
}

bool Tolerances::allowsQuotient(Value value) const { return known.lookup(value) == Rounded; }

Obstacle Tolerances::obstacleTo(Value value) const {
  const unsigned fates = known.lookup(value);
  if (fates & Decides)
    return "what comes of it is compared, sorted, or made a whole number";
  if (fates & Shown)
    return "what comes of it is stored as f32, tested against zero, or goes into a log or a root";
  if (!(fates & Rounded))
    return "what comes of it is not rounded to 16 bits";
  return fates & Quantised ? "what comes of it is rounded to 8 bits, where ties are common"
                           : nullptr;
}

} // namespace kiln::passes
