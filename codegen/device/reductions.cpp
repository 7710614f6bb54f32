// Reductions and scans within a warp: first over each thread's registers, then over lanes.
#include "codegen/device/emitter.h"
#include "codegen/math/arithmetic.h"
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"

#include <fmt/format.h>

using namespace mlir;
using kiln::tile::Combiner;

namespace kiln::codegen {
namespace {

/// Combines two values, each pair once.
class Combine {
public:
  Combine(Emitter &e, Combiner combiner, Type type)
      : e(e), type(tile::arithmeticOf(combiner, type).type),
        op(tile::arithmeticOf(combiner, type).op) {}

  Val operator()(Val a, Val b) {
    Val &result = done[{a.value, b.value}];
    if (!result.isSet())
      result = emitArithmetic({op, type, type}, {a, b}, e.card);
    return result;
  }

  /// Whether one instruction combines the values of all lanes.
  bool spansWarp() const { return type == DType::I32 || type == DType::U32; }

  Val acrossWarp(Val value) const {
    const char *name = op == Opcode::Max ? "max" : "min";
    return e.b.ptx(fmt::format("redux.sync.{}.{}32 $, $, -1;", op == Opcode::Add ? "add" : name,
                               isSigned(type) ? 's' : 'u'),
                   {e.b.result(e.b.i32), value})[0];
  }

  Val identity() const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    double value = op == Opcode::Max ? -infinity : infinity;
    if (op == Opcode::Add)
      value = -0.0;
    return e.b.constant(e.b.typeOf(type),
                        type == DType::Bool ? op == Opcode::Min : fromDouble(value, type));
  }

private:
  Emitter &e;
  DType type;
  Opcode op;
  DenseMap<std::pair<Value, Value>, Val> done;
};

/// The bits of the lane number that make up a lane digit, lowest first.
SmallVector<int64_t> laneBits(const Layout &layout, const layout::Digit &digit) {
  const int64_t first = layout.weightOf(digit);
  SmallVector<int64_t> bits;
  for (int64_t bit = first; bit < first * digit.size; bit *= 2)
    bits.push_back(bit);
  return bits;
}

/// Reduces over the registers of an axis, and unless `perThread` over its lanes.
Vals reduceInWarp(Emitter &e, Combiner combiner, Value source, int64_t axis, bool perThread,
                  bool staggered = false) {
  const Layout layout = e.layoutOf(source), folded = sched::foldedLayout(layout, axis);
  const ArrayRef<int64_t> shape = tile::shapeOf(source);
  Combine combine(e, combiner, source.getType());
  Point bounds = llvm::map_to_vector<4>(llvm::seq(std::ssize(shape)),
                                        [&](int64_t a) { return layout.extent(a); });
  bounds[axis] = shape[axis];

  SmallVector<Vals> groups(folded.count(Owner::Register));
  const Val identity = combine.identity();
  for (auto [value, real, offset] : llvm::zip(e[source], e.areElements(layout, bounds),
                                              layout.offsets(Owner::Register, shape.size())))
    groups[folded.registerAt(offset)].push_back(e.b.select(real, value, identity));

  auto acrossLanes = [&](MutableArrayRef<Val> rows) {
    if (combine.spansWarp() && layout.count(Owner::Lane, axis) == layout::warpSize) {
      for (Val &row : rows)
        row = combine.acrossWarp(row);
      return;
    }
    for (const layout::Digit &digit : layout.along(axis))
      if (digit.owner == Owner::Lane)
        for (const int64_t bit : laneBits(layout, digit))
          for (Val &row : rows)
            row = combine(row, e.shuffle("bfly", row, e.b.int32(bit)));
  };

  // A few independent chains keep the pipeline busy without holding many registers. Where those are
  // short, the thread's other rows count as chains too.
  const size_t chains = e.isCrowded() ? llvm::bit_ceil(llvm::divideCeil(4, groups.size())) : 4;
  Vals results;
  for (Vals &group : groups) {
    for (size_t i = chains; i < group.size(); ++i)
      group[i % chains] = combine(group[i % chains], group[i]);
    for (size_t half = chains / 2; half > 0; half /= 2)
      for (size_t i = 0; i < half && i + half < group.size(); ++i)
        group[i] = combine(group[i], group[i + half]);
    results.push_back(group[0]);
    // The first row's shuffles then pass during the other rows' work in registers.
    if (staggered)
      e.b.keepOrder(group[0]);
    if (staggered && results.size() == 1)
      acrossLanes(results);
  }
  if (!perThread)
    acrossLanes(MutableArrayRef(results).drop_front(staggered));
  return results;
}

/// Goes up the digits of an axis, keeping for each register its running sum and the total of the
/// run of elements that it is in so far.
class Scan {
public:
  Scan(Emitter &e, Value source, int64_t axis)
      : e(e), layout(e.layoutOf(source)), axis(axis),
        offsets(layout.offsets(Owner::Register, tile::shapeOf(source).size())),
        add(e, Combiner::Add, source.getType()), zero(add.identity()), sums(e[source]),
        totals(sums) {
    for (const layout::Digit &digit : layout.along(axis)) {
      if (digit.owner == Owner::Register)
        acrossRegisters(digit);
      if (digit.owner == Owner::Lane)
        acrossLanes(digit);
    }
  }

  void acrossWarps(Value warpTotals) {
    const Layout gathered = e.layoutOf(warpTotals);
    const Val warp = e.position(sched::foldedLayout(layout, axis), axis);
    Vals before = e[warpTotals];
    for (auto [total, offset] :
         llvm::zip(before, gathered.offsets(Owner::Register, offsets[0].size())))
      total = e.b.select(warp > offset[axis], total, zero);
    for (auto [sum, offset] : llvm::zip(sums, offsets)) {
      Val prefix = zero;
      for (Point at = offset; const int64_t earlier : llvm::seq(gathered.extent(axis) - 1)) {
        at[axis] = earlier;
        prefix = add(prefix, before[gathered.registerAt(at)]);
      }
      sum = add(prefix, sum);
    }
  }

  const Vals &result() const { return sums; }

private:
  void acrossRegisters(const layout::Digit &digit) {
    for (Point at : offsets) {
      if (at[axis] / digit.stride % digit.size != 0)
        continue;
      SmallVector<int64_t> run;
      for (int64_t i = 0; i < digit.size; ++i, at[axis] += digit.stride)
        run.push_back(layout.registerAt(at));
      Val total = totals[run[0]];
      for (const int64_t r : ArrayRef(run).drop_front()) {
        sums[r] = add(total, sums[r]);
        total = add(total, totals[r]);
      }
      for (const int64_t r : run)
        totals[r] = total;
    }
  }

  void acrossLanes(const layout::Digit &digit) {
    DenseMap<Value, std::pair<Val, Val>> done;
    for (auto [sum, total] : llvm::zip(sums, totals)) {
      const auto [found, fresh] = done.try_emplace(total.value, zero, total);
      auto &[prefix, whole] = found->second;
      for (const int64_t bit : fresh ? laneBits(layout, digit) : SmallVector<int64_t>()) {
        const Val other = e.shuffle("bfly", whole, e.b.int32(bit));
        prefix = e.b.select((e.team.lane & bit) != 0, add(other, prefix), prefix);
        whole = add(whole, other);
      }
      sum = add(prefix, sum);
      total = whole;
    }
  }

  Emitter &e;
  Layout layout;
  int64_t axis;
  SmallVector<Point> offsets;
  Combine add;
  Val zero;
  Vals sums, totals;
};

} // namespace

void emit(Emitter &e, tile::ReduceOp op) {
  e.define(op, reduceInWarp(e, op.getCombiner(), op.getSource(), op.getAxisAttr().getInt(),
                            /*perThread=*/false, sched::hasMark(op, sched::Mark::Staggered)));
}

void emit(Emitter &e, sched::FoldOp op) {
  e.define(op, reduceInWarp(e, op.getCombiner(), op.getSource(), op.getAxisAttr().getInt(),
                            op.getPerThread()));
  // Only the next iteration needs this sum, so ptxas would put it off, and keep all its terms.
  if (op.getPerThread() && e.spare < passes::schedulingSlack)
    e.b.keepOrder(e[op]);
}

void emit(Emitter &e, tile::ScanOp op) {
  e.define(op, Scan(e, op.getSource(), op.getAxisAttr().getInt()).result());
}

void emit(Emitter &e, sched::ScanOp op) {
  Scan scan(e, op.getSource(), op.getAxisAttr().getInt());
  scan.acrossWarps(op.getTotals());
  e.define(op, scan.result());
}

} // namespace kiln::codegen
