#include "frontend/elaborate/merger.h"

#include "dialect/tile/scalar.h"
#include "frontend/elaborate/join.h"
#include "frontend/padding/paths.h"

namespace kiln::frontend {
namespace {

bool isScalarValue(Value value) { return value.getType().isIntOrFloat(); }

/// No scalar arithmetic can trap, so such an op may run whether or not it is needed.
bool isScalarArithmetic(mlir::Operation &op) {
  return tile::arithmeticOf(&op) && isScalarValue(op.getResult(0));
}

/// Whether a function that `frame` returns would read variables whose values depend on the path.
bool capturesLocals(const Object &result, const Frame *frame) {
  return anyWithin(result, [&](const Object &part) {
    const auto *closure = part.as<Closure>();
    return closure && (closure->frame == frame || !closure->frame->active);
  });
}

} // namespace

void Flow::Merger::run(Value condition) {
  Changes merged;
  for (const Side &side : sides)
    for (Variable *variable : llvm::make_first_range(side.path.changes))
      if (variable->frame->active && !merged.contains(variable))
        merged[variable] = join(*variable);
  e.spend(merged.size());

  Status status;
  status.possible = sides[0].path.status.possible | sides[1].path.status.possible;
  if (status.possible.count() > 1)
    for (Side &side : sides)
      side.values.push_back(flow.codeOf(side.path.status));

  const SmallVector<Value> results = emit(condition);
  ArrayRef<Value> rest = results;
  for (auto &[variable, binding] : merged) {
    if (binding.value)
      binding.value = withValues(e, *binding.value, rest);
    if (binding.value && !e.canSee(*binding.value))
      binding = {.assigned = binding.assigned,
                 .problem = "was made under a run-time condition; make it before that",
                 .conflicting = true};
    flow.variables.set(*variable, binding);
  }
  status.code = rest.empty() ? Value() : rest.front();
  flow.status = status;
}

/// Whether nothing that follows a path can read what it left in a variable.
bool Flow::Merger::ignores(const Path &path, const Variable &variable,
                           const Binding &binding) const {
  if (variable.name == Frame::resultName)
    return !path.status.may(Exit::Return);
  if (path.status.may(Exit::None))
    return false;
  if (!path.status.may(Exit::Continue) && !path.status.may(Exit::Break))
    return true;
  // A run-time loop carries only variables that had a value before it.
  return !flow.unrolling && !binding.value && !binding.conflicting;
}

Binding Flow::Merger::join(Variable &variable) {
  const auto after = [&](const Path &path) -> const Binding & {
    const auto *change = path.changes.find(&variable);
    return change == path.changes.end() ? variable.binding : change->second;
  };
  const Binding &a = after(sides[0].path), &b = after(sides[1].path);
  if (ignores(sides[1].path, variable, b))
    return keep(0, a, b);
  if (ignores(sides[0].path, variable, a))
    return keep(1, b, a);
  if (!a.value && !b.value)
    return a.conflicting || b.problem.empty() ? a : b;
  if (!a.value || !b.value) {
    const Binding &missing = a.value ? b : a;
    if (missing.conflicting)
      return missing;
    return {.assigned = (a.value ? a : b).assigned,
            .problem = "is assigned on only some paths to here; give it a value before the 'if'"};
  }

  Binding result = sides[1].path.changes.contains(&variable) ? b : a;
  result.value = commonForm(e, *a.value, *b.value);
  if (!result.value ||
      (variable.name == Frame::resultName && capturesLocals(*a.value, variable.frame)))
    return {.assigned = result.assigned,
            .problem = e.save(fmt::format("is {} on one path and {} on another; {}", *a.value,
                                          *b.value, remedyForConflict(*a.value, *b.value))),
            .conflicting = true};
  result.value = withJoinedEdges(e, *result.value, *a.value, *b.value);
  result.accumulates = a.accumulates || b.accumulates;
  for (auto [side, binding] : llvm::zip(sides, std::array{&a, &b})) {
    e.enter(side.path.block);
    side.values.append(valuesOf(e, adapt(e, *binding->value, *result.value), *result.value));
    e.leave();
  }
  // Whichever side kept the old value has passed it on to whatever reads the new one.
  result.read = a.read ? a.read : b.read;
  return result;
}

Binding Flow::Merger::keep(size_t side, const Binding &live, const Binding &ignored) {
  if (!live.value)
    return live;
  Side &other = sides[1 - side];
  Binding result = live;
  result.value = withJoinedEdges(e, *live.value, *live.value, *live.value);
  e.enter(sides[side].path.block);
  const SmallVector<Value> values = valuesOf(e, *live.value, *result.value);
  e.leave();
  const SmallVector<Value> old =
      ignored.value ? valuesOf(e, *ignored.value, *ignored.value) : SmallVector<Value>();
  for (auto [i, value] : llvm::enumerate(values)) {
    const bool outside = e.canSee(value);
    const bool reusable = i < old.size() && old[i].getType() == value.getType();
    e.enter(other.path.block);
    other.values.push_back(outside ? value : reusable ? old[i] : placeholder(e, value.getType()));
    e.leave();
  }
  sides[side].values.append(values);
  return result;
}

SmallVector<Value> Flow::Merger::emit(Value condition) {
  SmallVector<Value> results = sides[0].values;
  SmallVector<size_t> varying;
  bool scalars = true;
  for (auto [i, value] : llvm::enumerate(sides[1].values)) {
    if (value != results[i]) {
      varying.push_back(i);
      scalars &= isScalarValue(value);
    }
  }

  const auto isCheap = [](const Side &side) {
    return llvm::all_of(*side.path.block, isScalarArithmetic);
  };
  if (scalars && llvm::all_of(sides, isCheap)) {
    for (const Side &side : sides)
      e.block()->getOperations().splice(e.block()->end(), side.path.block->getOperations());
    for (const size_t i : varying) {
      const DType type = tile::dtypeOf(results[i].getType());
      results[i] =
          e.compute({Opcode::Select, type, type}, {condition, results[i], sides[1].values[i]});
    }
    return results;
  }

  mlir::scf::YieldOp yield;
  for (const Side &side : sides) {
    e.enter(side.path.block);
    yield = e.create<mlir::scf::YieldOp>(
        llvm::map_to_vector(varying, [&](size_t i) { return side.values[i]; }));
    e.leave();
  }
  mlir::Operation *op = e.createAround("scf.if", condition, yield.getOperandTypes(),
                                       {sides[0].path.block, sides[1].path.block});
  for (auto [i, result] : llvm::zip(varying, op->getResults()))
    results[i] = result;
  return results;
}

} // namespace kiln::frontend
