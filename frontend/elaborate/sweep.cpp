// The combiner is run once, on scalars that stand for two items, and what it computes becomes the
// region of a `tile.sweep`. Absent positions hold the identity if the user has named one, and are
// masked off if not.
#include "frontend/elaborate/sweep.h"

#include "dialect/tile/scalar.h"
#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/reductions.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/padding/views.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace kiln::frontend {
namespace {

/// Copies a combiner's code into a block that sees nothing outside it. Constants are made anew,
/// other values from outside become further arguments, and branches become selects.
class Isolator {
public:
  Isolator(Emitter &e, Block &code) : e(e), body(e.newBlock()), builder(body, body->end()) {
    for (const BlockArgument argument : code.getArguments())
      copies.map(argument, body->addArgument(argument.getType(), argument.getLoc()));
  }

  /// Gives the operands of the block's terminator.
  SmallVector<Value> copy(Block &block) {
    for (Operation &op : block.without_terminator()) {
      e.spend();
      if (auto branch = dyn_cast<scf::IfOp>(op)) {
        const SmallVector<Value> taken = copy(*branch.thenBlock()),
                                 other = copy(*branch.elseBlock());
        for (auto [result, a, b] : llvm::zip(op.getResults(), taken, other))
          copies.map(result, arith::SelectOp::create(builder, op.getLoc(),
                                                     copyOf(branch.getCondition()), a, b)
                                 .getResult());
        continue;
      }
      if (!tile::arithmeticOf(&op) || !tile::shapeOf(op.getResult(0)).empty())
        e.raiseAt(op.getLoc(),
                  fmt::format("a combiner only computes with scalars; {}", remedyFor(op)));
      llvm::for_each(op.getOperands(), [&](Value operand) { copyOf(operand); });
      builder.clone(op, copies);
    }
    return llvm::map_to_vector(block.back().getOperands(), [&](Value v) { return copyOf(v); });
  }

  Emitter &e;
  Block *const body;
  OpBuilder builder;
  SmallVector<Value> captures;

private:
  static StringRef remedyFor(Operation &op) {
    if (op.getNumRegions() && !isa<tile::SweepOp>(op))
      return "unroll this loop, as in unroll(range(4))";
    return isa<tile::Access, tile::PrintOp, tile::FailOp>(op)
               ? "do this before or after the call"
               : "put the tiles that it needs in the tuple that it combines";
  }

  Value copyOf(Value value) {
    if (!copies.contains(value) && bitsOf(value))
      builder.clone(*value.getDefiningOp(), copies);
    if (!copies.contains(value)) {
      captures.push_back(value);
      copies.map(value, body->addArgument(value.getType(), value.getLoc()));
    }
    return copies.lookup(value);
  }

  IRMapping copies;
};

class Sweeper {
public:
  Sweeper(Emitter &e, Invoke invoke, const Sweep &call) : e(e), invoke(invoke), call(call) {
    if (!call.combine.is<Closure>() && !call.combine.is<const Builtin *>())
      e.error("{0} takes a function first, as in {0}(lambda a, b: a + b, x, axis=0), but got {1}",
              call.name, call.combine);
    for (const Object &part : partsOf(call.x))
      parts.push_back(toTile(e, part));
    if (parts.empty())
      e.error("{} needs a tile to combine, but got an empty tuple", call.name);
    const Shape shape = broadcastShape(e, parts);
    for (Tile &part : parts)
      part = broadcastTo(e, part, shape, "a tile");
  }

  int64_t rank() const { return parts.front().rank(); }

  void flatten() {
    for (Tile &part : parts)
      part = reshape(e, part, {-1});
  }

  /// Takes the positions that any of the tiles lacks along these axes out of all of them.
  void leaveOutAbsent(ArrayRef<int64_t> axes) {
    for (const Tile &part : parts)
      for (const Edge &edge : part.padding)
        addEdge(e, padding, edge);
    padding = withUnknownContents(padding);
    const Padding absent = edgesWhere(padding, [&](const Edge &edge) {
      return edge.isAbsent() && llvm::any_of(axes, [&](int64_t axis) { return edge.along(axis); });
    });
    if (call.identity.is<None>()) {
      mask = absent.empty() ? Value() : maskOf(e, absent, parts.front().shape()).value;
      return;
    }
    for (auto [part, identity] : llvm::zip(parts, itemOf(call.identity, "identity", {}))) {
      const std::optional<Bits> bits = bitsOf(identity.value);
      part = bits ? filled(e, part, absent, *bits) : replaced(e, part, absent, identity);
    }
  }

  void along(int64_t axis, bool running, bool reverse, const Object &initial) {
    Shape across(parts.front().shape()), others = axesFrom(0, rank());
    across.erase(across.begin() + axis);
    others.erase(others.begin() + axis);
    const Shape shape = running ? Shape(parts.front().shape()) : across;
    if (!running) {
      Shape targets = axesFrom(0, rank() - 1);
      targets.insert(targets.begin() + axis, -1);
      padding =
          moved(acrossLines(e, {parts.front().value, parts.front().dtype, padding}, axis), targets);
    }
    SmallVector<Value> sources = llvm::map_to_vector(parts, std::mem_fn(&Tile::value)), firsts;
    if (mask)
      sources.push_back(mask);
    for (const Tile &first :
         initial.is<None>() ? SmallVector<Tile>() : itemOf(initial, "initial", across)) {
      firsts.push_back(first.value);
      for (const Edge &edge :
           withUnknownContents(absentEdges(running ? moved(first.padding, others) : first.padding)))
        addEdge(e, padding, edge);
    }

    const auto types = llvm::map_to_vector(
        sources, [&](Value source) { return e.typeOf(tile::dtypeOf(source.getType()), shape); });
    const auto [body, captures] = combiner();
    auto op = e.create<tile::SweepOp>(types, sources, firsts, captures, ValueRange(), axis, running,
                                      reverse, static_cast<bool>(mask), /*per_warp=*/false);
    body->moveBefore(&op.getCombiner(), op.getCombiner().end());
    for (auto [part, result] : llvm::zip(parts, op.getResults()))
      part = {result, part.dtype, padding};
    mask = mask ? op.getResults().back() : Value();
  }

  Object result(ArrayRef<int64_t> restoredAxes) {
    for (Tile &part : parts)
      part = restoreAxes(e, part, restoredAxes);
    return objectOf(parts);
  }

private:
  static ArrayRef<Object> partsOf(const Object &item) {
    return item.is<Tuple>() ? item.as<Tuple>()->items() : ArrayRef(item);
  }

  Object objectOf(ArrayRef<Tile> item) const {
    return call.x.is<Tuple>() ? Object(e.tuple({item.begin(), item.end()})) : item.front();
  }

  /// Something that has to have the form and the types of an item.
  SmallVector<Tile> itemOf(const Object &item, StringRef what, ArrayRef<int64_t> shape) const {
    if (item.is<Tuple>() != call.x.is<Tuple>() || partsOf(item).size() != parts.size())
      e.error("{} has to be {}, as the tiles of {} are, but got {}", what,
              call.x.is<Tuple>() ? fmt::format("a tuple of {}", parts.size()) : "one value",
              call.name, item);
    SmallVector<Tile> tiles;
    for (auto [given, part] : llvm::zip(partsOf(item), parts)) {
      if (const DType type = commonType(e, {given, part}); type != part.dtype)
        e.error("{} has {} where the tile has {}; cast the tile first, as in {}(x)", what,
                nameOf(commonType(e, given)), nameOf(part.dtype), nameOf(type));
      tiles.push_back(broadcastTo(e, convert(e, given, part.dtype), shape, what));
    }
    return tiles;
  }

  std::pair<Block *, SmallVector<Value>> combiner() {
    if (const auto *closure = call.combine.as<Closure>();
        closure && parts.size() > 1 && closure->defaults.items().empty() &&
        closure->function->formals.size() == 2 * parts.size())
      e.error("the combiner of {} takes two arguments, each a tuple of {}, but this one takes {}",
              call.name, parts.size(), 2 * parts.size());
    // The emitter remembers what it has computed, so this block stays as it is until the end.
    Block *code = e.newBlock();
    std::vector<Object> items;
    while (items.size() < 2)
      items.push_back(objectOf(llvm::map_to_vector(parts, [&](const Tile &part) {
        return Tile{code->addArgument(e.typeOf(part.dtype), e.location()), part.dtype};
      })));
    e.enter(code);
    const SmallVector<Tile> combined =
        itemOf(invoke(call.combine, items), "the combiner's result", {});
    e.create<scf::YieldOp>(llvm::map_to_vector(combined, std::mem_fn(&Tile::value)));
    e.leave();
    Isolator isolator(e, *code);
    const SmallVector<Value> yielded = isolator.copy(*code);
    tile::YieldOp::create(isolator.builder, e.location(), yielded);
    return {isolator.body, isolator.captures};
  }

  Emitter &e;
  Invoke invoke;
  const Sweep &call;
  SmallVector<Tile> parts;
  /// Of all the parts together.
  Padding padding;
  /// True where there is an item. Null if that is everywhere.
  Value mask;
};

} // namespace

Object reduceBy(Emitter &e, Invoke invoke, const Sweep &sweep, bool keepAxes) {
  Sweeper sweeper(e, invoke, sweep);
  const Shape kept = toAxes(e, sweep.axis, sweeper.rank());
  if (sweeper.rank() == 0)
    sweeper.flatten();
  const Shape axes = toAxes(e, sweep.axis, sweeper.rank());
  if (axes.empty() && !sweep.initial.is<None>())
    e.error("initial needs an axis to come before, but axis is an empty tuple");
  sweeper.leaveOutAbsent(axes);
  // The last axis goes first, which keeps the items in row-major order.
  for (const int64_t axis : llvm::reverse(axes))
    sweeper.along(axis, /*running=*/false, /*reverse=*/false,
                  axis == axes.front() ? sweep.initial : Object());
  return sweeper.result(keepAxes ? kept : Shape());
}

Object scanBy(Emitter &e, Invoke invoke, const Sweep &sweep, bool reverse) {
  Sweeper sweeper(e, invoke, sweep);
  if (sweep.axis.is<None>())
    sweeper.flatten();
  const int64_t axis = sweep.axis.is<None>() ? 0 : toAxis(e, sweep.axis, sweeper.rank());
  sweeper.leaveOutAbsent(axis);
  sweeper.along(axis, /*running=*/true, reverse, sweep.initial);
  return sweeper.result({});
}

} // namespace kiln::frontend
