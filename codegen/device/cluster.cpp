// Values that the blocks of a cluster combine through distributed shared memory.
//
// All blocks have the same layout, so a thread's values meet only those of the same thread
// elsewhere. After a barrier, if their bytes have had another use, each thread sends its vectors by
// `st.async`, and the receiver's mbarrier counts them in. They lie by sender, warp, vector and
// lane, so that each instruction moves neighbouring bytes. A value too large for the bytes goes in
// several rounds.
#include "codegen/device/emitter.h"
#include "codegen/math/arithmetic.h"
#include "codegen/ptx/vectors.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/reuse.h"
#include "passes/support/rewriting.h"

#include <fmt/format.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

using sched::Receivers;

/// This thread's number among the lanes, or the warps, that hold different elements; and how many.
std::pair<Val, int64_t> distinct(Val own, const Layout &layout, Owner owner) {
  Val number = own.like(0);
  int64_t below = 1, count = 1;
  for (const layout::Digit &digit : layout.digits(owner)) {
    if (digit.axis != layout::noAxis)
      number = number + own / below % digit.size * std::exchange(count, count * digit.size);
    below *= digit.size;
  }
  return {number, count};
}

/// The fence is far cheaper than the one that an arrival with `.release` brings.
void arrive(Builder &b) {
  b.ptx("fence.release.sync_restrict::shared::cta.cluster;");
  b.ptx("barrier.cluster.arrive.relaxed;");
}

/// Whether nothing else ever uses its bytes or its mbarrier, so that it need not wait for them.
bool hasOwnBytes(sched::CombineOp op) {
  auto launch = op->getParentOfType<sched::LaunchOp>();
  return launch.getOps<sched::ChannelOp>().empty() && passes::loopDepth(op) == 0 &&
         op.getBytesAttr().getInt() * op.getVectorWords() >=
             op.getBytesOfVector() * op.getWords() &&
         llvm::all_of(passes::collect<sched::CombineOp>(launch), [&](sched::CombineOp other) {
           return other == op || other.getBarrier() != op.getBarrier();
         });
}

class Combination {
public:
  Combination(Emitter &e, sched::CombineOp op)
      : e(e), b(e.b), op(op), layout(e.layoutOf(op)), element(e.elementOf(op)),
        toAll(op.getReceivers() == Receivers::All), blocks(e.clusterSize),
        rank(b.intrinsic("nvvm.read.ptx.sreg.cluster.ctarank", {}, b.i32)),
        senders(toAll ? blocks : blocks - 1), owner(b.int32(0)),
        barrier(e.shared + op.getBarrierAttr().getInt()) {
    std::tie(lane, lanes) = distinct(e.team.lane, layout, Owner::Lane);
    const auto [number, count] = distinct(e.team.warp, layout, Owner::Warp);
    std::tie(warp, warps, ownWarps) =
        std::tuple(number, b.int32(count),
                   b.select(b.boolean(toAll) | (rank == 0), b.int32(count), b.int32(0)));
    if (op.getReceivers() == Receivers::Scattered)
      std::tie(owner, warp, warps, ownWarps) =
          std::tuple(number % blocks, number / blocks, (blocks + (count - 1)) / blocks,
                     (blocks + (count - 1) - rank) / blocks);
  }

  Vals run() {
    Vals values = e[op.getSource()];
    const int64_t each =
        op.getBytesAttr().getInt() / op.getBytesOfVector() * op.getVectorWords() / wordsOfElement();
    for (size_t first = 0; first < values.size(); first += each)
      exchange(MutableArrayRef(values).drop_front(first).take_front(each));
    return values;
  }

private:
  int64_t wordsOfElement() const { return element.getIntOrFloatBitWidth() > 32 ? 2 : 1; }

  Vals toWords(ArrayRef<Val> values) {
    Vals words;
    for (const Val value : values) {
      const Val bits = b.cast(Cast::Bits, value, b.integer(value.width()));
      words.push_back(b.resize(bits, b.i32));
      if (wordsOfElement() == 2)
        words.push_back(b.resize(bits >> 32, b.i32));
    }
    return words;
  }

  Val fromWords(ArrayRef<Val> words) {
    const Type own = b.integer(element.getIntOrFloatBitWidth());
    const Val low = b.resize(words[0], own);
    return b.cast(Cast::Bits, wordsOfElement() == 2 ? low | b.resize(words[1], own) << 32 : low,
                  element);
  }

  void exchange(MutableArrayRef<Val> values) {
    const Vals words = toWords(values);
    const int64_t width = op.getVectorWords(), ofWarp = std::ssize(words) * 4 * lanes;
    auto placeOf = [&](Val sender) {
      return e.shared + op.getOffsetAttr().getInt() + (sender * warps + warp) * ofWarp +
             lane * (4 * width);
    };
    const bool once = hasOwnBytes(op);
    if (!once)
      arrive(b);
    if (!once || op == e.firstToSend)
      b.ptx("barrier.cluster.wait;");
    b.ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$], $;",
          {barrier, senders * ownWarps * ofWarp}, (e.team.warp == 0) & (e.team.lane == 0));

    auto sendTo = [&](Val block, Val sender) {
      auto there = [&](Val address) {
        return b.purePtx("mapa.shared::cluster.u32 $, $, $;", b.i32, {address, block});
      };
      const Val place = there(placeOf(sender)), counter = there(barrier);
      for (int64_t word = 0; word < std::ssize(words); word += width)
        b.ptx(fmt::format(
                  "st.async.shared::cluster.mbarrier::complete_tx::bytes{}.b32 [$+{}], $, [$];",
                  width > 1 ? fmt::format(".v{}", width) : "", word * 4 * lanes),
              {place, width > 1 ? list(ArrayRef(words).slice(word, width)) : words[word], counter});
    };
    b.when(e.isFirstReplica(layout) & (b.boolean(toAll) | (owner != rank)), [&] {
      if (!toAll)
        return sendTo(owner, rank - b.resize(rank > owner, b.i32));
      forEach(blocks, {}, [&](Val block, ArrayRef<Val>) {
        sendTo(block, rank);
        return Vals();
      });
    });
    const Val phase = once ? b.int32(0) : b.get(e.combinePhase, b.i32);
    if (!once)
      b.set(e.combinePhase, phase ^ 1);
    e.waitForPhase(barrier, phase);

    // Where all blocks get the result, each takes its own part in its turn too, so that all agree.
    auto partOf = [&](Val sender) {
      Vals received, part;
      for (int64_t word = 0; word < std::ssize(words); word += width)
        received.append(loadVector("ld.shared", {placeOf(sender), word * 4 * lanes},
                                   b.boolean(true), Vals(width, b.undefined(b.i32))));
      for (size_t word = 0; word < received.size(); word += wordsOfElement())
        part.push_back(fromWords(ArrayRef(received).drop_front(word)));
      return part;
    };
    const Arithmetic how = tile::arithmeticOf(op.getCombiner(), op.getType());
    llvm::copy(forEach(toAll ? blocks - 1 : b.select(owner == rank, senders, b.int32(0)),
                       toAll ? partOf(b.int32(0)) : Vals(values),
                       [&](Val sender, ArrayRef<Val> totals) {
                         Vals next = partOf(sender + toAll);
                         for (auto [value, total] : llvm::zip(next, totals))
                           value = emitArithmetic(how, {total, value}, e.card);
                         return next;
                       }),
               values.begin());
  }

  /// Carries a state through the numbers below `count`.
  Vals forEach(Val count, Vals state, function_ref<Vals(Val, ArrayRef<Val>)> step) {
    if (const std::optional<int64_t> known = count.constant(); known && state.size() <= 4) {
      for (const int64_t number : llvm::seq(*known))
        state = step(b.int32(number), state);
      return state;
    }
    state.push_back(b.int32(0));
    state = b.repeat(
        state,
        [&](ArrayRef<Val> now) {
          Vals tested = {now.back() < count};
          tested.append(now.begin(), now.end());
          return tested;
        },
        [&](ArrayRef<Val> now) {
          Vals next = step(now.back(), now.drop_back());
          next.push_back(now.back() + 1);
          return next;
        });
    state.pop_back();
    return state;
  }

  Emitter &e;
  Builder &b;
  sched::CombineOp op;
  const Layout layout;
  const Type element;
  const bool toAll;
  const Val blocks, rank, senders;
  /// The block that gets this warp's part, this warp's place among those that send there, the most
  /// warps that send to any block, and those that send to this one.
  Val owner, warp, warps, ownWarps;
  Val lane;
  int64_t lanes = 0;
  const Val barrier;
};

} // namespace

void setUpCombining(Emitter &e, sched::LaunchOp launch) {
  SmallVector<sched::CombineOp> combines = passes::collect<sched::CombineOp>(launch);
  if (combines.empty())
    return;
  e.combinePhase = e.b.variable(e.b.int32(0));
  llvm::SetVector<int64_t> barriers;
  for (sched::CombineOp combine : combines)
    barriers.insert(combine.getBarrierAttr().getInt());
  for (const int64_t barrier : barriers)
    e.b.ptx("mbarrier.init.shared::cta.b64 [$], 1;", {e.shared + barrier},
            (e.team.warp == 0) & (e.team.lane == 0));
  if (llvm::none_of(combines, hasOwnBytes))
    return;
  // The wait is put off for as long as it can be.
  arrive(e.b);
  if (combines[0]->getParentOp() == launch && hasOwnBytes(combines[0]) &&
      llvm::none_of(passes::collect<sched::BarrierOp>(launch),
                    std::mem_fn(&sched::BarrierOp::getCluster)))
    e.firstToSend = combines[0];
  else
    e.b.ptx("barrier.cluster.wait;");
}

void emit(Emitter &e, sched::CombineOp op) {
  auto combine = [&] { return Combination(e, op).run(); };
  if (op.getReceivers() != Receivers::All)
    return e.define(op, combine());
  // A block on its own would send to itself, and outside a cluster `st.async` is illegal.
  e.define(op, e.b.ifElse(e.clusterSize > 1, combine, [&] {
    if (op == e.firstToSend)
      e.b.ptx("barrier.cluster.wait;");
    return e[op.getSource()];
  }));
}

} // namespace kiln::codegen
