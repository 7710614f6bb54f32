// Reductions and scans with the user's own combiner, within a warp. The combiner need not commute
// and has no identity, so the digits of the axis are taken in the order of their strides, and each
// item carries a flag that says whether there is one at all.
//
// A scan goes up the digits, totalling each run, and comes down again with what precedes each run.
// A thread's own elements are thus combined twice, one after the other, and only the totals of its
// runs pass between lanes.
#include "codegen/device/emitter.h"
#include "dialect/sched/layout_rules.h"

#include <list>

using namespace mlir;

namespace kiln::codegen {
namespace {

using layout::Digit;

struct Item {
  Val present;
  Vals values;
  /// The flag of its last part. Neighbours mostly share one register for theirs.
  Val latest = present;
};
using Items = SmallVector<Item, 4>;

class Sweep {
public:
  Sweep(Emitter &e, tile::SweepOp op)
      : e(e), op(op), axis(op.getAxisAttr().getInt()), layout(e.layoutOf(op.getSources().front())),
        digits(layout.along(axis)), rank(tile::shapeOf(op.getSources().front()).size()),
        sources(itemsOf(op.getSources())),
        totals(op.getTotals().empty() ? Items() : itemsOf(op.getTotals())),
        initial(llvm::map_to_vector(op.getInitial(), [&](Value value) { return e[value]; })) {
    llvm::erase_if(digits, [](const Digit &digit) { return digit.owner == Owner::Warp; });
  }

  void run() {
    const Layout swept = e.layoutOf(op.getResult(0));
    Items results(swept.count(Owner::Register));
    for (const Point &start : layout.offsets(Owner::Register, rank)) {
      if (start[axis] != 0)
        continue;
      const SmallVector<int64_t> line = lineFrom(layout, start);
      const Items items = llvm::map_to_vector<4>(line, [&](int64_t r) { return sources[r]; });
      const Item first = startOf(start);
      if (!op.getRunning()) {
        results[swept.registerAt(op.getPerWarp() ? start : across(start))] =
            extend(first, total(items));
        continue;
      }
      for (auto [r, before, item] : llvm::zip(line, preceding(items, digits, first), items))
        results[r] = extend(before, item);
    }
    for (const OpResult result : op.getResults()) {
      const size_t part = result.getResultNumber();
      e.define(result, llvm::map_to_vector(results, [&](const Item &item) {
                 return part < op.getWidth() ? item.values[part] : item.present;
               }));
    }
  }

private:
  /// One for each register. A layout's padding holds none.
  Items itemsOf(ValueRange tiles) {
    const Layout own = e.layoutOf(tiles.front());
    Point bounds = llvm::map_to_vector<4>(llvm::seq<int64_t>(static_cast<int64_t>(rank)),
                                          [&](int64_t other) { return own.extent(other); });
    bounds[axis] = tile::shapeOf(tiles.front())[axis];
    Items items;
    const Vals mask = op.getMasked() ? e[tiles.back()] : Vals();
    for (auto [r, real] : llvm::enumerate(e.areElements(own, bounds)))
      items.push_back({mask.empty() ? real : both(real, mask[r]), {}});
    for (const Value tile : tiles.take_front(op.getWidth()))
      for (auto [item, value] : llvm::zip(items, e[tile]))
        item.values.push_back(value);
    return items;
  }

  /// The registers that differ from `start` only along the axis, in the order of the sweep.
  SmallVector<int64_t> lineFrom(const Layout &own, Point start) {
    SmallVector<int64_t> line;
    for (const Point &offset : own.select({axis}).offsets(Owner::Register, 1)) {
      start[axis] = offset[0];
      line.push_back(own.registerAt(start));
    }
    if (op.getReverse())
      std::ranges::reverse(line);
    return line;
  }

  Point across(Point point) const {
    point.erase(point.begin() + axis);
    return point;
  }

  /// What comes before this warp's part of a line. Without that, it is zeros that are not present.
  Item startOf(const Point &start) {
    Item item{e.b.boolean(!initial.empty()), {}};
    for (auto [part, value] : llvm::enumerate(sources.front().values))
      item.values.push_back(
          initial.empty()
              ? e.b.constant(value.type(), 0)
              : initial[part][e.layoutOf(op.getInitial()[part]).registerAt(across(start))]);
    if (totals.empty())
      return item;
    const Layout folded = sched::foldedLayout(layout, axis);
    const Val warp = placeOf(e.position(folded, axis), folded.extent(axis));
    const SmallVector<int64_t> line = lineFrom(e.layoutOf(op.getTotals().front()), start);
    for (auto [earlier, r] : llvm::enumerate(ArrayRef(line).drop_back()))
      item = extend(item, onlyIf(warp > static_cast<int64_t>(earlier), totals[r]));
    return item;
  }

  // Two items

  static Val both(Val a, Val b) { return a.constant() == 0 ? a : b.constant() == 0 ? b : a & b; }
  static Val either(Val a, Val b) {
    return a.constant() ? (a.constant() == 0 ? b : a) : b.constant() ? either(b, a) : a | b;
  }
  static Item onlyIf(Val condition, const Item &item) {
    return {both(condition, item.present), item.values};
  }

  Vals select(Val condition, ArrayRef<Val> a, ArrayRef<Val> b) {
    Vals chosen;
    for (auto [x, y] : llvm::zip(a, b))
      chosen.push_back(x.sameAs(y) || (x.constant() && x.constant() == y.constant())
                           ? x
                           : e.b.select(condition, x, y));
    return chosen;
  }

  Item choose(Val condition, const Item &a, const Item &b) {
    return {select(condition, a.present, b.present)[0], select(condition, a.values, b.values)};
  }

  Vals combine(const Item &a, const Item &b) {
    Vals arguments = a.values;
    arguments.append(b.values);
    for (const Value capture : op.getCaptures())
      arguments.push_back(e.scalar(capture));
    return e.emitBlock(op.getCombiner().front(), arguments);
  }

  /// `a` and then `b`. Where neither is present, it has the values of `a`.
  Item extend(const Item &a, const Item &b) {
    if (b.present.sameAs(a.latest))
      return {a.present, select(b.present, combine(a, b), a.values), a.latest};
    const Vals joined =
        a.present.constant() == 0 ? b.values : select(a.present, combine(a, b), b.values);
    return {either(a.present, b.present), select(b.present, joined, a.values), b.present};
  }

  /// The same, where those values do not matter.
  Item join(const Item &a, const Item &b) {
    return a.present.sameAs(b.present) ? Item{a.present, combine(a, b)} : extend(a, b);
  }

  // One digit

  /// A position among `count`, in the order of the sweep.
  Val placeOf(Val position, int64_t count) {
    return op.getReverse() ? position.like(count - 1) - position : position;
  }
  Val placeIn(const Digit &lanes) {
    return placeOf(e.team.lane / layout.weightOf(lanes) % lanes.size, lanes.size);
  }

  Item shuffle(StringRef mode, const Item &item, Val lane) {
    const auto one = [&](Val value) {
      return value.constant() ? value : e.shuffle(mode, value, lane);
    };
    return {one(item.present), llvm::map_to_vector(item.values, one)};
  }

  /// The item of the lane that is `steps` earlier along a digit.
  Item fromEarlier(const Item &item, const Digit &lanes, int64_t steps) {
    return shuffle(op.getReverse() ? "down" : "up", item,
                   e.b.int32(steps * layout.weightOf(lanes)));
  }

  /// The item of a digit's last lane.
  Item fromLast(const Item &item, const Digit &lanes) {
    const int64_t bits = (lanes.size - 1) * layout.weightOf(lanes);
    return shuffle("idx", item, op.getReverse() ? e.team.lane & ~bits : e.team.lane | bits);
  }

  /// The total of each run of a register digit.
  Items totalsOfRuns(ArrayRef<Item> items, const Digit &registers) {
    Items runs;
    for (auto [i, item] : llvm::enumerate(items))
      if (i % registers.size == 0)
        runs.push_back(item);
      else
        runs.back() = join(runs.back(), item);
    return runs;
  }

  /// In each lane, the total of a digit's lanes up to that one.
  Item runningTotal(Item item, const Digit &lanes) {
    const Val place = placeIn(lanes);
    for (int64_t steps = 1; steps < lanes.size; steps *= 2)
      item = extend(onlyIf(place >= steps, fromEarlier(item, lanes, steps)), item);
    return item;
  }

  // All the digits

  /// Each bit of a lane digit takes one exchange between pairs of lanes. While they have several
  /// items, each lane takes over half of the other's. That bit then stands for a bit of the next
  /// register digit, so the exchanges of many items cost little more than those of one.
  Item total(Items items) {
    // Registers come as digits, and lanes as bits, each with its weight as its stride.
    std::list<Digit> left;
    for (const Digit &digit : digits) {
      if (digit.owner == Owner::Register)
        left.push_back(digit);
      for (int64_t bit = 1; digit.owner == Owner::Lane && bit < digit.size; bit *= 2)
        left.push_back({Owner::Lane, 2, axis, bit * layout.weightOf(digit)});
    }
    for (; !left.empty(); left.pop_front()) {
      const Digit &digit = left.front();
      if (digit.owner == Owner::Register) {
        items = totalsOfRuns(items, digit);
        continue;
      }
      const auto next = llvm::find_if(
          left, [](const Digit &d) { return d.owner == Owner::Register && d.size > 1; });
      const bool halves = next != left.end() && next->size % 2 == 0;
      const Val earlier = (e.team.lane & digit.stride) == (op.getReverse() ? digit.stride : 0);
      Items joined;
      for (size_t i = 0; i < items.size(); i += 1 + halves) {
        const Item &first = items[i], &second = items[i + halves];
        const Item other = shuffle("bfly", choose(earlier, second, first), e.b.int32(digit.stride));
        joined.push_back(join(choose(earlier, first, other), choose(earlier, other, second)));
      }
      items = joined;
      if (halves) {
        next->size /= 2;
        left.insert(next, digit);
      }
    }
    return items.front();
  }

  /// For each item, the total of all that precedes it. The items are told apart by `left`.
  Items preceding(const Items &items, ArrayRef<Digit> left, const Item &first) {
    if (left.empty())
      return {first};
    const Digit &digit = left.consume_front();
    Items before;
    if (digit.owner == Owner::Register) {
      const Items runs =
          preceding(left.empty() ? Items() : totalsOfRuns(items, digit), left, first);
      for (const size_t i : llvm::seq(items.size()))
        before.push_back(i % digit.size == 0 ? runs[i / digit.size]
                                             : extend(before.back(), items[i - 1]));
      return before;
    }
    Items wholes;
    for (const Item &item : items) {
      const Item running = runningTotal(item, digit);
      before.push_back(onlyIf(placeIn(digit) > 0, fromEarlier(running, digit, 1)));
      if (!left.empty())
        wholes.push_back(fromLast(running, digit));
    }
    for (auto [item, outer] : llvm::zip(before, preceding(wholes, left, first)))
      item = extend(outer, item);
    return before;
  }

  Emitter &e;
  tile::SweepOp op;
  const int64_t axis;
  const Layout layout;
  /// Those of the axis within a warp, by increasing stride.
  SmallVector<Digit> digits;
  const size_t rank;
  const Items sources, totals;
  const SmallVector<Vals> initial;
};

} // namespace

void emit(Emitter &e, tile::SweepOp op) { Sweep(e, op).run(); }

} // namespace kiln::codegen
