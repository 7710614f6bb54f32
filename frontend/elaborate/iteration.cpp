#include "frontend/elaborate/iteration.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/parse/limits.h"
#include "runtime/base/sizes.h"

namespace kiln::frontend {
namespace {

constexpr int64_t mostStages = 32;

int64_t toSpanSize(Emitter &e, const Object &object) {
  const int64_t size = toConstant(e, object, "a span's size");
  if (size < 1)
    e.error("a span's size is at least 1, but got {}", size);
  return size;
}

Value select(Emitter &e, Value condition, Value a, Value b) {
  return e.compute({Opcode::Select, DType::I64, DType::I64}, {condition, a, b});
}

/// Whether `stop - start`, and its quotient by any step, fit an `i64`.
bool distanceFits(Emitter &e, const Range &range) {
  const Interval distance = e.intervals[range.stop] - e.intervals[range.start];
  return distance.fits() && (distance.low > INT64_MIN || e.intervals[range.step].low >= 0);
}

/// A range of the same items, whose stop is not far below a start that cannot be negative.
Range tighten(Emitter &e, Range range) {
  if (!distanceFits(e, range) && e.intervals[range.start].low >= 0 &&
      e.intervals[range.step].low >= 0)
    range.stop = e.compute(Opcode::Max, range.stop, e.integer(0));
  return range;
}

/// `cdiv(stop - start, step)`, modulo 2^64.
Value countSteps(Emitter &e, const Range &range) {
  const auto difference = [&](Opcode op) {
    return e.compute(Opcode::Sub, e.compute(op, range.stop, range.step),
                     e.compute(op, range.start, range.step));
  };
  if (integerOf(range.step) == 1)
    return e.compute(Opcode::Sub, range.stop, range.start);
  if (distanceFits(e, range))
    return e.compute(Opcode::CeilDiv, e.compute(Opcode::Sub, range.stop, range.start), range.step);
  const Value whole = difference(Opcode::FloorDiv);
  return e.compute(Opcode::Add, whole,
                   e.compute(Opcode::CeilDiv, difference(Opcode::Mod), range.step));
}

} // namespace

Value saturating(Emitter &e, Opcode op, Value a, Value b) {
  const bool adds = op == Opcode::Add;
  const Interval exact = adds ? e.intervals[a] + e.intervals[b] : e.intervals[a] - e.intervals[b];
  // Takes `a` back from an end by as much as `b` moves it that way.
  const auto keepFrom = [&](int64_t end, Opcode clamp) {
    const Value push = e.compute(adds == (end > 0) ? Opcode::Max : Opcode::Min, b, e.integer(0));
    a = e.compute(clamp, a, e.compute(adds ? Opcode::Sub : Opcode::Add, e.integer(end), push));
  };
  if (exact.high > INT64_MAX)
    keepFrom(INT64_MAX, Opcode::Min);
  if (exact.low < INT64_MIN)
    keepFrom(INT64_MIN, Opcode::Max);
  return e.compute(op, a, b);
}

Span makeSpan(Emitter &e, const Object &start, const Object &size, const Object &stop) {
  return {toIndex(e, start, "a span's start"),
          stop.is<None>() ? Value() : toIndex(e, stop, "a span's stop"), toSpanSize(e, size)};
}

Span shift(Emitter &e, const Span &span, Opcode op, Value offset) {
  const Value start = e.compute(op, span.start, offset);
  if (!span.stop)
    return {start, {}, span.size};
  // A stop beyond every tensor, such as `i64.max`, has to stay beyond them.
  const bool far = e.intervals[span.stop].high > largestSize;
  return {start, far ? saturating(e, op, span.stop, offset) : e.compute(op, span.stop, offset),
          span.size, span.unmoved().start, span.unmoved().stop};
}

Value stopOf(Emitter &e, const Span &span) {
  const Value size = e.integer(span.size);
  if (!span.stop)
    return e.compute(Opcode::Add, span.start, size);
  return e.compute(Opcode::Min, saturating(e, Opcode::Add, span.start, size), span.stop);
}

Tile validOf(Emitter &e, const Span &span) {
  if (!span.stop)
    return broadcast(e, toTile(e, Number::boolean(true)), {}, span.size);
  Span compared = span;
  if (e.intervals[span.start].high + span.size - 1 > INT64_MAX) {
    // The last indices could wrap, so count from the start of the span.
    const Value stop = stopOf(e, span);
    const Value count = e.compute(Opcode::Sub, stop, e.compute(Opcode::Min, span.start, stop));
    compared = {e.integer(0), count, span.size};
  }
  const Value valid = computeOnElements(
      e, {Opcode::Lt, DType::I64, DType::Bool},
      {toTile(e, Span{compared.start, {}, span.size}), Tile{compared.stop, DType::I64}});
  Edge edge = edgeOf(e, span, 0, {{0}});
  edge.role = Edge::Role::Given;
  return {valid, DType::Bool, {edge}};
}

Range makeRange(Emitter &e, ArrayRef<Object> bounds, const Object &stages) {
  if (bounds.empty() || bounds.size() > 3)
    e.error("write range(stop), range(start, stop) or range(start, stop, step)");
  const Range range{.start = bounds.size() > 1 ? toIndex(e, bounds[0], "the start") : e.integer(0),
                    .stop = toIndex(e, bounds[bounds.size() > 1 ? 1 : 0], "the stop"),
                    .step = bounds.size() > 2 ? toIndex(e, bounds[2], "the step") : e.integer(1),
                    .stages = toHint(e, stages, "stages", mostStages)};
  if (integerOf(range.step) == 0)
    e.error("the step of a range cannot be zero");
  return range;
}

Range makeTiles(Emitter &e, ArrayRef<Object> bounds, const Object &stages) {
  if (bounds.size() < 2 || bounds.size() > 3)
    e.error("write tiles(stop, size) or tiles(start, stop, size)");
  Range range = makeRange(e, bounds.drop_back(), stages);
  range.step = e.integer(toSpanSize(e, bounds.back()));
  range.yieldsSpans = true;
  return range;
}

Tuple makeAxes(Emitter &e, ArrayRef<Object> axes) {
  if (axes.empty() || std::ssize(axes) > limits::rank)
    e.error("a grid has from 1 to {} axes, but got {}; grid(1) runs one program", limits::rank,
            axes.size());
  std::vector<Object> ranges;
  for (const Object &axis : axes) {
    if (axis.is<Range>())
      ranges.push_back(axis);
    else
      ranges.emplace_back(Range{e.integer(0), toIndex(e, axis, "a grid's count"), e.integer(1)});
  }
  return e.tuple(std::move(ranges));
}

Object reverse(Emitter &e, const Object &sequence) {
  if (const auto *tuple = sequence.as<Tuple>())
    return e.tuple({tuple->items().rbegin(), tuple->items().rend()});
  if (!sequence.is<Range>())
    e.error("reversed takes range(...), tiles(...) or a tuple, but got {}{}", sequence,
            isNumeric(sequence) ? "; reverse a tile with [::-1]" : "");
  Range range = *sequence.as<Range>();
  range.reversed = !range.reversed;
  return range;
}

Value lengthOf(Emitter &e, const Range &range) {
  const Range tight = tighten(e, range);
  const Value count = countSteps(e, tight), zero = e.integer(0);
  if (distanceFits(e, tight))
    return count;
  const Value falls = e.compute(Opcode::Lt, range.step, zero);
  const Value low = select(e, falls, range.stop, range.start);
  const Value high = select(e, falls, range.start, range.stop);
  const auto half = [&](Value value) { return e.compute(Opcode::FloorDiv, value, e.integer(2)); };
  const Value halfHigh = half(high), halfDistance = e.compute(Opcode::Sub, halfHigh, half(low));
  const Value length = select(e, e.compute(Opcode::Lt, count, zero), halfDistance, count);
  return select(e, e.compute(Opcode::Lt, low, high), length, zero);
}

Value valueAt(Emitter &e, const Range &range, Value position) {
  if (range.reversed) {
    const Value last = e.compute(Opcode::Sub, countSteps(e, tighten(e, range)), e.integer(1));
    position = e.compute(Opcode::Sub, last, position);
  }
  return e.compute(Opcode::Add, range.start, e.compute(Opcode::Mul, position, range.step));
}

Object itemOf(Emitter &e, const Range &range, Value value) {
  const int64_t step = integerOf(range.step).value_or(0);
  if (step > 0 && !integerOf(value))
    e.bounds.noteRange(value, range.start, range.stop, step);
  const Interval start = e.intervals[range.start], stop = e.intervals[range.stop];
  e.intervals.note(value, {std::min(start.low, stop.low), std::max(start.high, stop.high)});
  return range.yieldsSpans ? Span{value, range.stop, step} : sizeObject(value);
}

Tuple unroll(Emitter &e, const Object &sequence) {
  if (const auto *tuple = sequence.as<Tuple>())
    return *tuple;
  const auto *range = sequence.as<Range>();
  if (!range)
    e.error("expected a tuple or a range, but got {}", sequence);
  if (!integerOf(range->start) || !integerOf(range->stop) || !integerOf(range->step))
    e.error("this needs a range with constant bounds, but they are known only at run time");
  const int64_t length = *integerOf(lengthOf(e, *range));
  if (length > limits::tupleItems)
    e.error("at most {} items are unrolled, but this range has {}", limits::tupleItems, length);
  std::vector<Object> items;
  for (int64_t i = 0; i < length; ++i)
    items.push_back(itemOf(e, *range, valueAt(e, *range, e.integer(i))));
  return e.tuple(std::move(items));
}

Tuple enumerate(Emitter &e, const Object &sequence) {
  const Tuple items = unroll(e, sequence);
  std::vector<Object> pairs;
  for (const Object &item : items.items())
    pairs.emplace_back(e.tuple({Number::integer(std::ssize(pairs)), item}));
  return e.tuple(std::move(pairs));
}

Object zip(Emitter &e, const Tuple &operands) {
  if (operands.items().empty())
    e.error("zip needs at least one argument");
  if (llvm::all_of(operands.items(), isNumeric))
    return Zip{operands};
  SmallVector<Tuple> columns;
  size_t length = SIZE_MAX;
  for (const Object &operand : operands.items())
    length = std::min(length, columns.emplace_back(unroll(e, operand)).items().size());
  std::vector<Object> rows;
  for (size_t i = 0; i < length; ++i) {
    std::vector<Object> row;
    for (const Tuple &column : columns)
      row.push_back(column.items()[i]);
    rows.emplace_back(e.tuple(std::move(row)));
  }
  return e.tuple(std::move(rows));
}

} // namespace kiln::frontend
