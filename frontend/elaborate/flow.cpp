#include "frontend/elaborate/flow.h"

#include "frontend/elaborate/merger.h"
#include "frontend/padding/paths.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {

Flow::Scope Flow::begin(mlir::Block *block) {
  e.enter(block);
  status = Status();
  return {block, guards.size(), variables.mark()};
}

Flow::Path Flow::end(const Scope &scope) {
  closeGuards(scope.guards);
  e.leave();
  return {scope.block, variables.undo(scope.mark), std::exchange(status, Status())};
}

Flow::Path Flow::explore(mlir::Block *block, Action body) {
  const Scope scope = begin(block);
  body();
  return end(scope);
}

void Flow::openGuard(Value condition, Path leaving, mlir::Block *staying) {
  guards.push_back({condition, e.position, e.callers, std::move(leaving), begin(staying)});
}

void Flow::closeGuards(size_t count) {
  while (guards.size() > count) {
    Guard guard = std::move(guards.back());
    guards.pop_back();
    const llvm::SaveAndRestore position(e.position, guard.position);
    const llvm::SaveAndRestore callers(e.callers, std::move(guard.callers));
    Merger(*this, end(guard.staying), std::move(guard.leaving)).run(guard.condition);
  }
}

Value Flow::codeOf(const Status &status) {
  return status.code ? status.code
                     : codeOf(static_cast<Exit>(std::countr_zero(status.possible.to_ulong())));
}

Value Flow::took(Value code, Exit exit) {
  return e.compute({Opcode::Eq, DType::I32, DType::Bool}, {code, codeOf(exit)});
}

void Flow::land(Exit exit) {
  if (!status.may(exit))
    return;
  status.allow(exit, false);
  status.allow(Exit::None, true);
  status.code = status.possible.count() == 1
                    ? Value()
                    : e.compute({Opcode::Select, DType::I32, DType::I32},
                                {took(status.code, exit), codeOf(Exit::None), status.code});
}

void Flow::proceed() {
  if (!running() || !status.code)
    return;
  Status left = status;
  left.allow(Exit::None, false);
  if (left.possible.count() == 1)
    left.code = {};
  openGuard(took(status.code, Exit::None), {e.newBlock(), {}, left}, e.newBlock());
}

void Flow::contain(Exit exit, Action body) {
  size_t first = guards.size();
  body();
  while (first < guards.size() && !guards[first].leaving.status.may(exit))
    ++first;
  closeGuards(first);
  land(exit);
}

void Flow::leaveUnless(Value condition, Exit exit, Action last) {
  branch(
      e.negation(condition),
      [&] {
        if (last)
          last();
        leave(exit);
      },
      [] {});
}

void Flow::branch(Value condition, Action then, Action otherwise) {
  if (const std::optional<Bits> holds = bitsOf(condition))
    return *holds ? then() : otherwise();
  Path first = explore(e.newBlock(), then);
  if (!first.status.may(Exit::None)) {
    openGuard(e.negation(condition), std::move(first), e.newBlock());
    return otherwise();
  }
  Path second = explore(e.newBlock(), otherwise);
  if (second.status.may(Exit::None)) {
    Merger(*this, std::move(first), std::move(second)).run(condition);
  } else {
    openGuard(condition, std::move(second), first.block);
    for (const auto &[variable, binding] : first.changes)
      variables.set(*variable, binding);
    status = first.status;
  }
  proceed();
}

void Flow::call(Action body) {
  contain(Exit::Return, body);
  // Even if it always fails, the rest of the caller's expression needs somewhere to go.
  if (!running()) {
    status.code = codeOf(status);
    status.allow(Exit::None, true);
  }
  proceed();
}

void Flow::flatten(size_t count) {
  constexpr size_t deepest = 16;
  if (guards.size() <= count + deepest)
    return;
  closeGuards(count);
  proceed();
}

/// Runs the first iterations of an unrolled loop on trial, to see whose spans differ between them.
void Flow::findAccumulators(ArrayRef<Variable *> assigned, size_t count,
                            llvm::function_ref<void(size_t)> body) {
  SmallVector<Variable *> tiles;
  for (Variable *variable : assigned)
    if (variable->binding.value && hasAxes(*variable->binding.value))
      tiles.push_back(variable);
  if (tiles.empty())
    return;
  constexpr size_t mostTried = 32;
  // Their values after the first iteration, and after the last.
  std::array<std::vector<Object>, 2> after;
  {
    const llvm::SaveAndRestore trying(trial, true);
    const llvm::SaveAndRestore uncounted(e.operations);
    explore(e.newBlock(), [&] {
      unrolledLoop({}, std::min(count, mostTried), [&](size_t i) {
        contain(Exit::Continue, [&] { body(i); });
        std::vector<Object> &values = after[i == 0 ? 0 : 1];
        values.clear();
        for (const Variable *variable : tiles)
          values.push_back(variable->binding.value.value_or(Object()));
      });
    });
  }
  for (auto [variable, first, later] : llvm::zip(tiles, after[0], after[1])) {
    Binding binding = variable->binding;
    binding.value = asAccumulator(e, *binding.value, first, later);
    binding.accumulates = true;
    if (binding.value)
      variables.set(*variable, binding);
  }
}

void Flow::unrolledLoop(ArrayRef<Variable *> assigned, size_t count,
                        llvm::function_ref<void(size_t)> body) {
  if (count > 1 && !trial)
    findAccumulators(assigned, count, body);
  const llvm::SaveAndRestore unrolled(unrolling, true);
  const size_t outside = guards.size();
  contain(Exit::Break, [&] {
    for (size_t i = 0; i < count && running(); ++i) {
      flatten(outside);
      contain(Exit::Continue, [&] { body(i); });
      proceed();
    }
  });
  proceed();
}

tile::GridOp Flow::grid(ArrayRef<Value> counts, llvm::function_ref<void(mlir::ValueRange)> body) {
  mlir::Block *block = e.newBlock();
  for (const Value count : counts)
    e.intervals.note(block->addArgument(count.getType(), e.location()), {0, INT32_MAX});
  Path program;
  {
    const llvm::SaveAndRestore stage(e.stage, Stage::Program);
    const llvm::SaveAndRestore unrolled(unrolling, false);
    program = explore(block, [&] { body(block->getArguments()); });
  }
  for (const auto &[variable, binding] : program.changes)
    if (!binding.value || binding.value != variable->binding.value)
      variables.set(*variable, {.assigned = binding.assigned,
                                .problem = "belongs to the programs of an earlier grid; pass "
                                           "results on through scratch(...)"});
  return mlir::cast<tile::GridOp>(e.createAround("tile.grid", counts, {}, block));
}

} // namespace kiln::frontend
