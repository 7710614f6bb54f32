// Turns each `tile.sort` into a loop of simpler tile ops.
//
// Elements become unsigned keys whose order is the sort's, with the first to come greatest. A
// short top-k then picks the greatest remaining key k times; anything else runs a bitonic network
// on keys and indices. Either way the values are taken from the source at the end, bit for bit;
// but integers whose indices nobody wants go through the network alone. A top-k of a long line is
// first cut down to its k elements, as selection.h says.
#include "dialect/tile/scalar.h"
#include "passes/normalize/selection.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;
using enum arith::CmpIPredicate;

namespace kiln::passes {
namespace {

constexpr int64_t maxSelections = 32;

class Sorter : Writer {
public:
  explicit Sorter(tile::SortOp sort)
      : Writer(sort), sort(sort), axis(sort.getAxisAttr().getInt()),
        shape(tile::shapeOf(sort.getSource())), kept(tile::shapeOf(sort.getValues())) {}

  void expand() {
    Value key = keys();
    const bool few = kept[axis] <= maxSelections && 2 * kept[axis] <= shape[axis];
    if (!few && sort.getIndices().use_empty() &&
        isInteger(tile::dtypeOf(sort.getSource().getType()))) {
      sort.getValues().replaceAllUsesWith(integersOf(runNetwork(key, /*withIndices=*/false)));
      sort.erase();
      return;
    }
    const Value order = few ? selectGreatest(key) : widen(runNetwork(key, /*withIndices=*/true));
    replace(sort, {take(sort.getSource(), order), order});
  }

private:
  Value like(Value model, uint64_t bits) { return constant(model.getType(), bits); }
  Value flip(Value value, Value mask) { return make<arith::XOrIOp>(value, mask); }
  Value take(Value source, Value index) {
    return make<tile::TakeOp>(withElement(index.getType(), getElementTypeOrSelf(source)), source,
                              index, axis);
  }

  /// Runs `body` for each number from 0 below `count`, carrying `state`.
  ValueRange repeat(Value count, ValueRange state,
                    function_ref<SmallVector<Value>(Value, ValueRange)> body) {
    auto loop = make<scf::ForOp>(index(0), count, index(1), state);
    const InsertionGuard guard(*this);
    setInsertionPointToStart(loop.getBody());
    make<scf::YieldOp>(body(loop.getInductionVar(), loop.getRegionIterArgs()));
    return loop.getResults();
  }

  Value keys() {
    Value value = sort.getSource();
    const DType type = tile::dtypeOf(value.getType(), sort.getIsUnsigned());
    const unsigned width = std::max(32, 8 * bytesOf(type));
    Value key;
    if (isFloat(type)) {
      if (bytesOf(type) < 4)
        value = make<tile::CastOp>(withElement(value.getType(), getF32Type()), value);
      // Adding zero makes the two zeros one.
      key = bits(make<arith::AddFOp>(value, like(value, 0)), width);
      const Value ones = like(key, ~0ULL), sign = like(key, 1ULL << (width - 1));
      key = flip(key, select(compare(slt, key, like(key, 0)), ones, sign));
      key = select(make<arith::CmpFOp>(arith::CmpFPredicate::UNE, value, value), ones, key);
    } else {
      key = bits(value, width);
      if (isSigned(type))
        key = flip(key, like(key, 1ULL << (8 * bytesOf(type) - 1)));
    }
    return sort.getDescending() ? key : flip(key, like(key, ~0ULL));
  }

  Value positions(ArrayRef<int64_t> within) {
    return make<arith::TruncIOp>(tile::tileType(within, getI32Type()), indices(within, axis));
  }

  Value widen(Value positions) {
    return make<arith::ExtUIOp>(withElement(positions.getType(), getI64Type()), positions);
  }

  Value selectGreatest(Value key) {
    SmallVector<int64_t> others = llvm::to_vector(llvm::seq<int64_t>(std::ssize(shape))),
                         rest(shape);
    others.erase(others.begin() + axis);
    rest.erase(rest.begin() + axis);
    auto reduce = [&](tile::Combiner combiner, Value source) -> Value {
      return make<tile::ReduceOp>(tile::tileType(rest, getElementTypeOrSelf(source)), combiner,
                                  source, axis);
    };
    // A picked element gets the key zero. If a real element may have that key too, the picked one
    // also gets the last position, and so loses the tie. Floats in descending order never have it,
    // so their positions stay a plain index, which takes no registers.
    const bool keepsPositions =
        sort.getDescending() && isFloat(tile::dtypeOf(sort.getSource().getType()));
    const Value start = positions(shape), last = like(start, ~0ULL);
    const Value none = constant(tile::tileType(kept, getI32Type()), 0);
    return widen(repeat(index(kept[axis]), {key, start, none}, [&](Value turn, ValueRange state) {
      const Value best = broadcast(reduce(tile::Combiner::UMax, state[0]), shape, others);
      const Value at =
          reduce(tile::Combiner::UMin, select(compare(eq, state[0], best), state[1], last));
      const Value picked = compare(eq, state[1], broadcast(at, shape, others));
      const Value slot = compare(eq, indices(kept, axis), broadcast(turn, kept));
      return SmallVector<Value>{select(picked, like(key, 0), state[0]),
                                keepsPositions ? state[1] : select(picked, last, state[1]),
                                select(slot, broadcast(at, kept, others), state[2])};
    })[2]);
  }

  /// The integers that have these keys.
  Value integersOf(Value key) {
    const Type type = sort.getValues().getType();
    const uint64_t sign = sort.getIsUnsigned() ? 0 : 1ULL << (8 * bytesOf(tile::dtypeOf(type)) - 1);
    key = flip(key, like(key, sort.getDescending() ? sign : ~sign));
    return key.getType() == type ? key : make<arith::TruncIOp>(type, key);
  }

  /// The first of the sorted keys, or where they came from.
  Value runNetwork(Value key, bool withIndices) {
    // The padding has the least key and the last positions, so it ends up behind everything.
    SmallVector<int64_t> padded(shape);
    padded[axis] = static_cast<int64_t>(llvm::PowerOf2Ceil(shape[axis]));
    const Value place = positions(padded);
    if (padded[axis] != shape[axis])
      key = take(key, widen(place));
    auto bit = [&](Value number) {
      return broadcast(make<arith::TruncIOp>(getI32Type(), make<tile::ShlOp>(index(1), number)),
                       padded);
    };
    auto isClear = [&](Value mask) {
      return compare(eq, make<arith::AndIOp>(place, mask), like(place, 0));
    };
    auto merge = [&](Value level, ValueRange runs) -> SmallVector<Value> {
      const Value steps = make<arith::AddIOp>(level, index(1));
      return repeat(steps, runs, [&](Value step, ValueRange state) {
        const Value distance = bit(make<arith::SubIOp>(level, step));
        // The mask changes nothing, but shows that no partner is out of range.
        const Value partner =
            widen(make<arith::AndIOp>(flip(place, distance), like(place, padded[axis] - 1)));
        const auto other =
            llvm::map_to_vector(state, [&](Value own) { return take(own, partner); });
        Value ahead = compare(ugt, state[0], other[0]);
        if (withIndices)
          ahead = select(compare(eq, state[0], other[0]), compare(ult, state[1], other[1]), ahead);
        const Value wantsBehind = flip(isClear(distance), isClear(bit(steps)));
        const Value stays = flip(ahead, wantsBehind);
        SmallVector<Value> next;
        for (auto [own, theirs] : llvm::zip(state, other))
          next.push_back(select(stays, own, theirs));
        return next;
      });
    };
    SmallVector<Value> start = {key};
    if (withIndices)
      start.push_back(place);
    const Value sorted = repeat(index(llvm::Log2_64(padded[axis])), start, merge).back();
    return padded[axis] == kept[axis] ? sorted : take(sorted, indices(kept, axis));
  }

  tile::SortOp sort;
  int64_t axis;
  ArrayRef<int64_t> shape, kept;
};

} // namespace

#define GEN_PASS_DEF_EXPANDSORTS
#include "passes/passes.h.inc"

struct ExpandSorts : impl::ExpandSortsBase<ExpandSorts> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<tile::SortOp>(kernel), selectBeforeSorting);
    for (const tile::SortOp sort : collect<tile::SortOp>(kernel))
      Sorter(sort).expand();
    return success();
  }
};

} // namespace kiln::passes
