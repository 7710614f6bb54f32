// `ldmatrix`, `stmatrix` and `mma.sync`.
#include "runtime/simulator/memory.h"
#include "runtime/simulator/product.h"

namespace kiln::sim {
namespace {

/// Moves 8x8 matrices of 16-bit elements. Lane `8 * matrix + row` gives the address of a row, and
/// counts as the thread that touches it.
struct MatrixMove {
  Address address;
  std::vector<Reg> matrices;
  bool transposed;
  bool stores;

  void operator()(Warp &warp, LaneMask active) const {
    warp.requireAllLanes(active);
    std::array<Place, warpSize> rows;
    forEachPlace(warp, lowBits(8 * matrices.size()), address, 16,
                 [&](const Place &place, LaneMask lanes) {
                   if (!place.block)
                     warp.fault(Fault::Misuse, lanes, "needs an address in shared memory");
                   touch(place, {warp, lanes, {.writes = stores}});
                   for (unsigned lane : EachLane{lanes})
                     rows[lane] = place;
                 });
    for (size_t i = 0; i < matrices.size(); ++i)
      for (unsigned lane = 0; lane < warpSize; ++lane)
        move(warp[matrices[i]], lane, &rows[8 * i]);
  }

  void move(Register &reg, unsigned lane, const Place *rows) const {
    const unsigned major = lane / 4, minor = lane % 4 * 2;
    const Place low = transposed ? rows[minor].part(2 * major, 2) : rows[major].part(2 * minor, 2);
    const Place high =
        transposed ? rows[minor + 1].part(2 * major, 2) : rows[major].part(2 * minor + 2, 2);
    if (stores) {
      low.store(reg.values[lane], reg.taintOf(lane));
      high.store(reg.values[lane] >> 16, reg.taintOf(lane) >> 2);
    } else {
      reg.set(lane, low.value() | high.value() << 16, low.taint() | high.taint() << 2);
    }
  }
};

void decodeMatrixMove(Decoder &d) {
  const bool stores = d.name() == "stmatrix";
  const auto count = d.takeOne({"x1", "x2", "x4"});
  d.require(count && d.take("sync") && d.take("aligned") && d.take("m8n8") && d.take("b16"));
  MatrixMove move{d.address(!stores, d.takeSpace()),
                  stores ? d.sources(d.operand(1)) : d.results(d.operand(0)), d.take("trans"),
                  stores};
  d.require(move.matrices.size() == size_t{1} << *count);
  d.emitAligned(std::move(move));
}

void decodeMma(Decoder &d) {
  const ProductShape shape(d, 16);
  d.require(d.take("sync") && d.take("aligned") && d.take("row") && d.take("col") &&
            d.takeType().bits == 32 && shape.n == 8);
  const std::vector<Reg> results = d.results(d.operand(0)), left = d.sources(d.operand(1)),
                         right = d.sources(d.operand(2)), addends = d.sources(d.operand(3));
  d.require(results.size() == 4 && addends.size() == 4 && left.size() == 2 * right.size() &&
            right.size() == shape.k * shape.b.bits / 128);
  d.emitAligned([=](Warp &warp, LaneMask active) {
    warp.requireAllLanes(active);
    Factor a(shape.a, 16), b(shape.b, 8);
    a.setFragment(warp, left);
    b.setFragment(warp, right);
    multiply(warp, shape, a, b, 1, addends, results);
  });
}

} // namespace

bool decodeMatrix(Decoder &d) {
  static const Opcodes opcodes = {{"ldmatrix", decodeMatrixMove},
                                  {"stmatrix", decodeMatrixMove},
                                  {"mma", decodeMma},
                                  {"wgmma", decodeWgmma}};
  return dispatch(d, opcodes);
}

} // namespace kiln::sim
