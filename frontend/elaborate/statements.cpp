#include "frontend/elaborate/elaborator.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/memory.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {
namespace {

using Kind = Statement::Kind;

/// The tensor in the target of an assignment.
const Tensor &toTarget(Emitter &e, const Object &base) {
  if (base.is<None>())
    e.error("this is None; test an optional tensor with 'is not None' first");
  if (!base.is<Tensor>())
    e.error("{} cannot be changed in place; make a new {}", base,
            base.is<Tuple>() ? "tuple" : "tile with where(...)");
  return *base.as<Tensor>();
}

void addNames(const Expression &target, SmallVector<StringRef> &names) {
  if (target.kind == Expression::Kind::Name)
    names.push_back(target.name);
  if (target.kind == Expression::Kind::Tuple)
    for (const Expression &part : target.operands)
      addNames(part, names);
}

/// Adds the variables of each `for` in a statement.
void addLoopVariables(const Statement &statement, SmallVector<StringRef> &names) {
  if (statement.kind == Kind::For)
    addNames(statement.operands[0], names);
  for (const Statement &inner : llvm::concat<const Statement>(statement.body, statement.otherwise))
    addLoopVariables(inner, names);
}

} // namespace

void Elaborator::execute(ArrayRef<Statement> block) {
  const size_t guards = flow.guardCount();
  for (const Statement &statement : block) {
    if (!flow.running())
      return;
    const Visit visit(*this, statement.position);
    flow.flatten(guards);
    execute(statement);
  }
}

void Elaborator::execute(const Statement &statement) {
  const ArrayRef<Expression> operands = statement.operands;
  switch (statement.kind) {
  case Kind::Evaluate:
    evaluate(operands[0]);
    return;
  case Kind::Assign: {
    const Object value = evaluate(operands.back());
    for (const Expression &target : operands.drop_back())
      assign(target, value);
    return;
  }
  case Kind::Update:
    return update(statement);
  case Kind::If:
    return flow.branch(
        condition(operands[0]), [&] { execute(ArrayRef(statement.body)); },
        [&] { execute(ArrayRef(statement.otherwise)); });
  case Kind::While:
    return whileLoop(statement);
  case Kind::For:
    return forLoop(statement);
  case Kind::Break:
  case Kind::Continue:
  case Kind::Return:
    return leave(statement);
  case Kind::Pass:
    return;
  case Kind::Assert:
    return check(statement);
  case Kind::Define:
    return assign(statement.function->name, close(*statement.function));
  case Kind::Import:
    return import(statement);
  }
}

void Elaborator::assign(const Expression &target, const Object &value) {
  const Visit visit(*this, target.position);
  if (target.kind == Expression::Kind::Name)
    return assign(target.name, value);
  if (target.kind == Expression::Kind::Subscript) {
    const Tensor tensor = toTarget(e, evaluate(target.operands[0]));
    return store(e, {tensor, subscripts(target.operands[1])}, value);
  }
  const auto *tuple = value.as<Tuple>();
  if (!tuple || tuple->items().size() != target.operands.size())
    e.error("cannot unpack {} into {}", value,
            counted(target.operands.size(), "target", "targets"));
  for (auto [part, item] : llvm::zip(target.operands, tuple->items()))
    assign(part, item);
}

void Elaborator::update(const Statement &statement) {
  const Expression &target = statement.operands[0], &amount = statement.operands[1];
  const auto updated = [&](const Object &old) {
    return binary(statement.name, old, evaluate(amount), {target.text, amount.text});
  };
  if (target.kind == Expression::Kind::Name)
    return assign(target, updated(evaluate(target)));
  const Place place{toTarget(e, evaluate(target.operands[0])), subscripts(target.operands[1])};
  updateInPlace(e, place, updated);
}

void Elaborator::leave(const Statement &statement) {
  if (statement.kind == Kind::Continue)
    return flow.leave(Exit::Continue);
  if (statement.kind == Kind::Break ? directlyInGrid : frame->inGrid)
    e.error("a program cannot stop the others of its grid; end it with 'continue'");
  if (statement.kind == Kind::Break)
    return flow.leave(Exit::Break);
  const Object value = statement.operands.empty() ? Object() : evaluate(statement.operands[0]);
  if (frame->function->isKernel && !value.is<None>())
    e.error("a kernel returns nothing; write its result to an Out parameter");
  variables.set(frame->result(), {value, e.position});
  flow.leave(Exit::Return);
}

void Elaborator::check(const Statement &statement) {
  const Expression &claim = statement.operands[0];
  if (claim.kind == Expression::Kind::Tuple)
    e.error("a tuple is always true; remove the brackets around the condition and the message");
  const Value holds = condition(claim);
  if (bitsOf(holds) == 1)
    return;
  const auto message = [&] {
    if (statement.operands.size() == 1)
      return claim.text;
    const Object text = evaluate(statement.operands[1]);
    if (!text.is<StringRef>())
      e.error(
          "the message of an assert is a constant string, but got {}; print(...) shows run-time "
          "values",
          text);
    return *text.as<StringRef>();
  };
  // Inside run-time control flow, a plain `assert False` marks a path that is not to be taken.
  if (bitsOf(holds) == 0 && (claim.kind != Expression::Kind::Number || e.atRoot()))
    e.error("assertion failed: {}", message());
  if (e.stage == Stage::Program)
    return flow.leaveUnless(holds, Exit::Fail, [&] { e.create<tile::FailOp>(message()); });
  e.create<tile::CheckOp>(holds, message());
  if (e.atRoot())
    e.bounds.noteAssertion(holds);
}

SmallVector<Variable *> Elaborator::assignedIn(const Statement &loop) {
  e.spend(loop.assigned.size());
  return llvm::map_to_vector(loop.assigned, [&](StringRef name) { return &(*frame)[name]; });
}

void Elaborator::whileLoop(const Statement &statement) {
  const llvm::SaveAndRestore plain(directlyInGrid, false);
  flow.loop(assignedIn(statement), std::nullopt, [&](Value) {
    flow.leaveUnless(condition(statement.operands[0]), Exit::Break);
    execute(ArrayRef(statement.body));
  });
}

void Elaborator::forLoop(const Statement &statement) {
  const Object sequence = evaluate(statement.operands[1]);
  const llvm::SaveAndRestore kind(directlyInGrid, sequence.is<Grid>());
  if (const auto *grid = sequence.as<Grid>())
    return gridLoop(statement, *grid);
  if (const auto *range = sequence.as<Range>())
    return rangeLoop(statement, *range);
  const auto *tuple = sequence.as<Tuple>();
  if (!tuple) {
    e.position = statement.operands[1].position;
    e.error("a loop walks grid(...), range(...), tiles(...) or a tuple, but got {}", sequence);
  }
  flow.unrolledLoop(assignedIn(statement), tuple->items().size(), [&](size_t i) {
    assign(statement.operands[0], tuple->items()[i]);
    execute(ArrayRef(statement.body));
  });
}

void Elaborator::rangeLoop(const Statement &statement, Range range) {
  // Only a reversed range shows the passes that its values stay between its ends.
  if (integerOf(range.step) == -1 && e.intervals[range.start].high < INT64_MAX &&
      e.intervals[range.stop].high < INT64_MAX) {
    range.step = e.integer(1);
    range.reversed = !range.reversed;
    std::tie(range.start, range.stop) = std::pair(e.compute(Opcode::Add, range.stop, range.step),
                                                  e.compute(Opcode::Add, range.start, range.step));
  }
  const bool direct = !range.reversed && integerOf(range.step) > 0;
  const Flow::Counter counter = direct
                                    ? Flow::Counter{range.start, range.stop, range.step}
                                    : Flow::Counter{e.integer(0), lengthOf(e, range), e.integer(1)};
  const llvm::SaveAndRestore hint(e.stages, range.stages ? range.stages : e.stages);
  flow.loop(assignedIn(statement), counter, [&](Value index) {
    assign(statement.operands[0], itemOf(e, range, direct ? index : valueAt(e, range, index)));
    execute(ArrayRef(statement.body));
  });
}

void Elaborator::gridLoop(const Statement &statement, const Grid &grid) {
  if (e.stage == Stage::Program)
    e.error("a grid cannot start inside a program; give the outer grid more axes, or loop over "
            "range(...) or tiles(...)");
  const ArrayRef<Object> axes = grid.parts.items();
  const Expression &target = statement.operands[0];
  const bool unpacks = target.kind == Expression::Kind::Tuple;
  if (unpacks && target.operands.size() != axes.size())
    e.error("this grid has {}, but the loop has {}", counted(axes.size(), "axis", "axes"),
            counted(target.operands.size(), "variable", "variables"));
  SmallVector<Value> counts;
  for (const Object &axis : axes)
    counts.push_back(lengthOf(e, *axis.as<Range>()));

  // Each program has its own copy of these, even if the host code uses the names too.
  SmallVector<StringRef> own = {"_"};
  addLoopVariables(statement, own);
  e.spend(own.size());

  const llvm::SaveAndRestore inGrid(frame->inGrid, true);
  tile::GridOp op = flow.grid(counts, [&](mlir::ValueRange indices) {
    for (const StringRef name : own) {
      if (Binding binding = (*frame)[name].binding; binding.value && binding.onHost) {
        binding.onHost = false;
        variables.set((*frame)[name], binding);
      }
    }
    std::vector<Object> items;
    for (auto [axis, index] : llvm::zip(axes, indices))
      items.push_back(itemOf(e, *axis.as<Range>(), valueAt(e, *axis.as<Range>(), index)));
    assign(target, unpacks || items.size() > 1 ? e.tuple(items) : items[0]);
    execute(ArrayRef(statement.body));
  });
  op.setWarps(grid.warps);
  op.setCluster(grid.cluster);
  op.setPersistent(grid.persistent);
  op.setOverlap(grid.overlap);
  op.setSplit(grid.split);
}

} // namespace kiln::frontend
