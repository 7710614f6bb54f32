// Stream-K: which pieces of which programs a block runs, and how it hands a sum to another.
// passes/plan/stream_k.h describes the scheme.
#include "codegen/device/emitter.h"
#include "codegen/ptx/vectors.h"
#include "dialect/sched/layout_rules.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Places on the line of programs are in fixed point, with this many bits of fraction.
constexpr int64_t fractionBits = 16;

class Deal {
public:
  Deal(Emitter &e, auto op)
      : e(e), b(e.b), programs(narrow(op.getPrograms())), steps(narrow(op.getSteps())),
        block(b.special("ctaid.x")), blocks(b.special("nctaid.x")),
        // The upper limit keeps the numbers of pieces within 32 bits.
        applies((narrow(op.getMostBlocks()) >= blocks) & (blocks < programs) &
                (programs < (1 << 30))) {}

  Val end() {
    return b.ifElse(
        applies,
        [&] {
          const Share own = share();
          return Vals{own.base + block + (own.top - own.from.program + 1) * blocks};
        },
        [&] { return Vals{programs}; })[0];
  }

  /// The number of its program, its first step and how many it has.
  Vals piece(Val number) {
    auto dealt = [&] {
      const Share own = share();
      const Val program = own.top - (number - block - own.base) / blocks;
      const Val isHead = program == own.to.program,
                isRest = (program == own.from.program) & (own.from.step > 0);
      return Vals{own.base + program * e.clusterSize + block % e.clusterSize,
                  b.select(isHead, b.int32(0), b.select(isRest, own.from.step, own.to.step)),
                  b.select(isHead, own.to.step, b.select(isRest, steps - own.from.step, steps))};
    };
    return b.ifElse(applies & (number - block + blocks * 2 > programs), dealt,
                    [&] { return Vals{number, b.int32(0), steps}; });
  }

private:
  /// Programs count from the first that is dealt, a cluster at a time.
  struct Place {
    Val program, step;
  };
  struct Share {
    /// The programs that run whole before any is dealt.
    Val base;
    Place from, to;
    /// The last program that it has any steps of.
    Val top;
  };

  Val narrow(Value value) { return b.resize(e.scalar(value), b.i32); }

  Share share() {
    const Val dealt = programs % blocks + blocks;
    // At least one program, so that no share is the middle of one.
    const Val length = (dealt << fractionBits) / blocks;
    auto placeAt = [&](Val point) {
      const Val fraction = b.resize(point & ((1 << fractionBits) - 1), b.i64);
      return Place{point >> fractionBits,
                   b.resize(fraction * b.resize(steps, b.i64) >> fractionBits, b.i32)};
    };
    const Val start = block / e.clusterSize * length;
    const Place to = placeAt(b.select(block + e.clusterSize >= blocks,
                                      dealt / e.clusterSize << fractionBits, start + length));
    return {programs - dealt, placeAt(start), to, to.program - b.resize(to.step == 0, b.i32)};
  }

  Emitter &e;
  Builder &b;
  const Val programs, steps, block, blocks, applies;
};

/// Where a warp's registers lie in a block's row of the scratch, a vector of each lane at a time.
class Handover {
public:
  Handover(Emitter &e, auto op, Val block) {
    Builder &b = e.b;
    int64_t vectors = 0;
    for (const Value tile : op.getValues())
      vectors += llvm::divideCeilSigned(e.layoutOf(tile).count(Owner::Register), vectorWords);
    auto addressIn = [&](Value tensor, Val word) {
      const Vals parts = e[tensor];
      return parts[0] +
             (b.resize(block, b.i64) * b.resize(parts[1], b.i64) + b.resize(word, b.i64)) * 4;
    };
    flag = addressIn(op.getFlags(), e.team.warp);
    next = {addressIn(op.getWords(),
                      (e.team.warp * (vectors * layout::warpSize) + e.team.lane) * vectorWords)};
  }

  /// Calls `move` for each vector of a tile's registers. The tensor cores keep those of 16 rows by
  /// 8 columns next to each other, and any other grouping would have to be copied.
  void forEachVector(Value tile, Vals &registers, function_ref<void(Address, Vals &)> move) {
    const SmallVector<Point> places = layout::layoutOf(tile).offsets(
        Owner::Register, std::max<size_t>(tile::shapeOf(tile).size(), 2));
    auto order = llvm::to_vector(llvm::seq(registers.size()));
    std::ranges::stable_sort(order, {}, [&](size_t r) {
      return std::tuple(places[r][0] / sched::warpRows, places[r][1] / 8, places[r][0]);
    });
    // The last vector is filled up with the last register.
    order.resize(llvm::alignTo(order.size(), vectorWords), order.back());
    for (ArrayRef<size_t> rest = order; !rest.empty(); rest = rest.drop_front(vectorWords)) {
      Vals vector =
          llvm::map_to_vector(rest.take_front(vectorWords), [&](size_t r) { return registers[r]; });
      move(next, vector);
      for (auto [r, value] : llvm::zip(rest, vector))
        registers[r] = value;
      next.offset += 4 * vectorWords * layout::warpSize;
    }
  }

  Val flag;

private:
  static constexpr int64_t vectorWords = 4;

  Address next;
};

} // namespace

void emit(Emitter &e, sched::DealOp op) { e.define(op, e.b.resize(Deal(e, op).end(), e.b.i64)); }

void emit(Emitter &e, sched::PieceOp op) {
  const Vals piece = Deal(e, op).piece(e.b.resize(e.scalar(op.getPiece()), e.b.i32));
  for (auto [result, value] : llvm::zip(op.getResults(), piece))
    e.define(result, e.b.resize(value, e.b.i64));
}

void emit(Emitter &e, sched::SuspendOp op) {
  Builder &b = e.b;
  Handover place(e, op, b.special("ctaid.x"));
  for (const Value tile : op.getValues()) {
    Vals registers = e[tile];
    place.forEachVector(tile, registers, [&](Address address, Vals &vector) {
      storeVector("st.global", address, b.boolean(true), vector);
    });
  }
  b.ptx("bar.warp.sync -1;");
  b.ptx("st.release.gpu.global.b32 [$], $;", {place.flag, b.int32(1)}, e.team.lane == 0);
}

void emit(Emitter &e, sched::ResumeOp op) {
  Builder &b = e.b;
  Handover place(e, op, b.special("ctaid.x") - e.clusterSize);
  b.repeat(
      {},
      [&](ArrayRef<Val>) {
        const Val flag =
            b.ptx("ld.acquire.gpu.global.b32 $, [$];", {b.result(b.i32), place.flag})[0];
        return b.ptx("vote.sync.any.pred $, $, -1;", {b.result(b.i1), flag == 0});
      },
      [&](ArrayRef<Val>) { return b.ptx("nanosleep.u32 100;"); });
  for (const Value tile : op.getValues()) {
    Vals registers(e.layoutOf(tile).count(Owner::Register), b.undefined(e.elementOf(tile)));
    place.forEachVector(tile, registers, [&](Address address, Vals &vector) {
      vector = loadVector("ld.global", address, b.boolean(true), vector);
    });
    e.define(tile, registers);
  }
}

} // namespace kiln::codegen
