#include "codegen/device/shared_tile.h"

#include "dialect/tile/scalar.h"

#include <fmt/format.h>

using namespace mlir;
using kiln::layout::Digit;

namespace kiln::codegen {
namespace {

/// The swizzle repeats after this many bytes at most.
constexpr int64_t patternBytes = 1024;

/// The bits of an offset that pick the 16-byte piece of a swizzled row.
int64_t pieceBits(sched::BufferType type) { return std::max<int64_t>(type.getSwizzle() - 16, 0); }

Vals pick(ArrayRef<Val> values, ArrayRef<int64_t> registers) {
  return llvm::map_to_vector(registers, [&](int64_t r) { return values[r]; });
}

/// A layout's digits, starting with those that an operand of `mma.sync` has in consecutive
/// registers: two groups of rows on the left, and all the terms on the right. An `ldmatrix` fills
/// consecutive registers too, so any other order costs a move for each.
SmallVector<Digit> inOperandOrder(const Layout &layout) {
  const bool right = layout.digits(Owner::Lane)[0].axis == 0;
  SmallVector<Digit> first, rest;
  for (Digit digit : layout.digits()) {
    if (digit.owner == Owner::Register && digit.axis == 0 && (right || first.empty())) {
      const int64_t size = right ? digit.size : std::gcd(digit.size, int64_t{2});
      first.push_back({Owner::Register, size, 0, digit.stride});
      digit = {Owner::Register, digit.size / size, 0, digit.stride * size};
    }
    rest.push_back(digit);
  }
  first.append(rest);
  return first;
}

} // namespace

/// The addresses and bounds of the registers of one layout. A register's address is its thread's
/// first plus a constant wherever the two cannot carry into each other's bits.
class SharedTile::Places {
public:
  Places(SharedTile &tile, const Layout &layout, const Window &window)
      : tile(tile), layout(layout), window(window), rank(window.offsets.size()) {
    for (size_t axis = 0; axis < rank; ++axis)
      thread.push_back(tile.e.position(layout, static_cast<int64_t>(axis)) * window.steps[axis]);
    first = tile.swizzled(thread);
    if (!tile.type.getSwizzle())
      return;
    for (const Point &warp : layout.offsets(Owner::Warp, rank)) {
      for (Point at : layout.offsets(Owner::Lane, rank)) {
        for (size_t axis = 0; axis < rank; ++axis)
          at[axis] = (at[axis] + warp[axis]) * window.steps[axis];
        threadBits |=
            llvm::any_of(at, [](int64_t x) { return x < 0; }) ? -1 : tile.type.getOffset(at);
      }
    }
    // A negative step leaves no bits safe, even for an offset of zero.
    separable = threadBits >= 0;
  }

  enum class Side : uint8_t { Inside, Outside, Depends };

  /// Where `length` elements along the inner axis lie, over all threads.
  Side sideOf(const Point &offset, int64_t length) const {
    Side side = Side::Inside;
    for (size_t axis = 0; axis < rank; ++axis) {
      const auto [low, high] = rangeOf(offset, axis, length);
      if (high < 0 || low >= window.limits[axis])
        return Side::Outside;
      side = low < 0 || high >= window.limits[axis] ? Side::Depends : side;
    }
    return side;
  }

  Val validAt(const Point &offset) const {
    Val valid = tile.e.b.boolean(true);
    for (size_t axis = 0; axis < rank; ++axis)
      if (const auto [low, high] = rangeOf(offset, axis, 1); low < 0 || high >= window.limits[axis])
        valid = valid &
                below(thread[axis] + startOf(offset, axis), tile.e.b.int32(window.limits[axis]));
    return valid;
  }

  Address addressAt(const Point &offset) {
    const Point start =
        llvm::map_to_vector<4>(llvm::seq(rank), [&](size_t axis) { return startOf(offset, axis); });
    const int64_t bytes = tile.type.getOffset(start), pieces = pieceBits(tile.type);
    if (!separable || (threadBits & bytes & (patternBytes - 1)))
      return {tile.addressOf(llvm::map_to_vector(
          llvm::seq(rank), [&](size_t axis) { return thread[axis] + start[axis]; }))};
    const int64_t flipped = (bytes ^ bytes >> 3) & pieces;
    Val &shifted = bases[flipped];
    shifted = shifted.isSet() ? shifted : tile.base + (first ^ flipped);
    return {shifted, bytes & ~pieces};
  }

private:
  int64_t startOf(const Point &offset, size_t axis) const {
    return window.offsets[axis] + offset[axis] * window.steps[axis];
  }

  std::pair<int64_t, int64_t> rangeOf(const Point &offset, size_t index, int64_t length) const {
    const auto axis = static_cast<int64_t>(index);
    const int64_t reach =
        layout.threadReach(axis) + (axis == tile.type.getInner() ? length - 1 : 0);
    return std::minmax({startOf(offset, axis), startOf(offset, axis) + reach * window.steps[axis]});
  }

  SharedTile &tile;
  const Layout &layout;
  const Window &window;
  size_t rank;
  Vals thread;
  Val first;
  /// Every bit that is set in some thread's offset before the swizzle.
  int64_t threadBits = 0;
  bool separable = true;
  DenseMap<int64_t, Val> bases;
};

Val SharedTile::swizzled(ArrayRef<Val> position) {
  Val row = e.b.int32(0);
  for (const int64_t axis : llvm::seq(std::ssize(position)))
    if (axis != type.getInner())
      row = row * type.getShape()[axis] + position[axis];
  const Val column = position[type.getInner()];
  const int64_t width = type.getPanelWidth();
  if (!type.getSwizzle())
    return (row * width + column) * type.getElementBytes();
  const Val bytes =
      ((column / width * type.getRows() + row) * width + column % width) * type.getElementBytes();
  return bytes ^ (bytes >> 3 & pieceBits(type));
}

Val SharedTile::addressOf(ArrayRef<Val> position) { return base + swizzled(position); }

SmallVector<SharedTile::Transfer> SharedTile::vectors(const Layout &layout, const Window &window) {
  const int64_t inner = type.getInner();
  int64_t length = window.steps[inner] == 1 ? 16 / type.getElementBytes() : 1;
  for (const int64_t multiple :
       {layout.vector(inner), window.offsets[inner], window.limits[inner], type.getPanelWidth()})
    length = std::gcd(length, multiple);
  Places places(*this, layout, window);
  SmallVector<Transfer> transfers;
  for (Point at : layout.offsets(Owner::Register, window.offsets.size())) {
    if (at[inner] % length != 0 || places.sideOf(at, 1) == Places::Side::Outside)
      continue;
    Transfer &transfer =
        transfers.emplace_back(Transfer{{}, places.addressAt(at), places.validAt(at)});
    for (int64_t i = 0; i < length; ++i, ++at[inner])
      transfer.registers.push_back(layout.registerAt(at));
  }
  return transfers;
}

SmallVector<SharedTile::Transfer> SharedTile::vectors(const Layout &layout) {
  const size_t rank = type.getShape().size();
  return vectors(layout, {Point(rank, 0), Point(rank, 1), Point(type.getShape())});
}

/// A matrix is 8 rows of 16 bytes, of which each lane holds one word. An instruction moves `count`
/// of them, and takes the address of each row from another lane: that is a layout too.
std::optional<SmallVector<SharedTile::Transfer>>
SharedTile::matrices(const Layout &layout, const Window &window, int64_t count) {
  const int64_t perWord = 4 / type.getElementBytes(), wordAxis = layout.digits(Owner::Lane)[0].axis;
  SmallVector<Digit> rows = {{Owner::Lane, 8, 1 - type.getInner(), 1}}, together;
  int64_t taken = 1;
  for (Digit digit : inOperandOrder(layout)) {
    if (digit.owner == Owner::Lane ||
        (digit.owner == Owner::Register && digit.axis == wordAxis && digit.stride < perWord))
      continue;
    if (digit.owner == Owner::Register) {
      const int64_t size = std::gcd(digit.size, count / taken);
      together.push_back({Owner::Lane, size, digit.axis, digit.stride});
      std::tie(taken, digit.size, digit.stride) =
          std::tuple(taken * size, digit.size / size, digit.stride * size);
    }
    rows.push_back(digit);
  }
  if (taken != count)
    return std::nullopt;
  rows.append(together);
  const Layout rowLayout(rows);
  Places places(*this, rowLayout, window);
  SmallVector<Transfer> transfers;
  for (const Point &offset : rowLayout.offsets(Owner::Register, 2)) {
    const Places::Side side = places.sideOf(offset, 4 * perWord);
    if (side == Places::Side::Depends)
      return std::nullopt;
    if (side == Places::Side::Outside)
      continue;
    Transfer &transfer = transfers.emplace_back(Transfer{{}, places.addressAt(offset)});
    for (const Point &matrix : Layout(together).offsets(Owner::Lane, 2)) {
      Point at = {offset[0] + matrix[0], offset[1] + matrix[1]};
      for (int64_t i = 0; i < perWord; ++i, ++at[wordAxis])
        transfer.registers.push_back(layout.registerAt(at));
    }
  }
  return transfers;
}

std::optional<SmallVector<SharedTile::Transfer>> SharedTile::matrices(const Layout &layout,
                                                                      const Window &window) {
  const int64_t bytes = type.getElementBytes(), inner = type.getInner();
  const SmallVector<Digit> lanes = layout.digits(Owner::Lane);
  const int64_t wordAxis = lanes[0].axis;
  if (bytes > 4 || window.steps != Point{1, 1} || wordAxis == layout::noAxis ||
      lanes != SmallVector<Digit>{{Owner::Lane, 4, wordAxis, 4 / bytes},
                                  {Owner::Lane, 8, 1 - wordAxis, 1}} ||
      layout.vector(wordAxis) != 4 / bytes || (wordAxis != inner && bytes != 2) ||
      type.getPanelWidth() * bytes % 16 != 0 || window.offsets[inner] * bytes % 16 != 0)
    return std::nullopt;
  for (const int64_t count : {4, 2, 1})
    if (auto transfers = matrices(layout, window, count))
      return transfers;
  return std::nullopt;
}

std::string SharedTile::matrixForm(const Layout &layout, size_t words) const {
  const bool transposes = layout.digits(Owner::Lane)[0].axis != type.getInner();
  return fmt::format("sync.aligned.m8n8.x{}{}.shared.b16", words, transposes ? ".trans" : "");
}

Vals SharedTile::read(const Layout &layout, layout::Shape offsets, layout::Shape steps,
                      ArrayRef<Val> other) {
  Builder &b = e.b;
  const Window window{Point(offsets), steps.empty() ? Point(offsets.size(), 1) : Point(steps),
                      Point(type.getShape())};
  const Type element = b.typeOf(tile::dtypeOf(type.getTile()));
  Vals values =
      other.empty() ? Vals(layout.count(Owner::Register), b.constant(element, 0)) : Vals(other);
  const std::optional<SmallVector<Transfer>> whole = matrices(layout, window);
  for (const Transfer &transfer : whole ? *whole : vectors(layout, window)) {
    const size_t count = transfer.registers.size(), words = count * type.getElementBytes() / 4;
    const Vals loaded =
        whole ? unpack(b.ptx(fmt::format("ldmatrix.{} $, [$+{}];", matrixForm(layout, words),
                                         transfer.address.offset),
                             {b.result(b.i32, static_cast<int64_t>(words), /*braces=*/true),
                              transfer.address.base}),
                       element, count)
              : loadVector("ld.shared", transfer.address, transfer.valid,
                           pick(values, transfer.registers));
    for (auto [r, value] : llvm::zip(transfer.registers, loaded))
      values[r] = value;
  }
  return values;
}

/// Half a warp writes 32 bytes to each of four rows, and the swizzle puts two neighbouring rows on
/// the same banks. So the odd rows write their vectors in another order: 64 bytes further round.
bool SharedTile::writeCrosswise(const Layout &layout, ArrayRef<Transfer> transfers,
                                ArrayRef<Val> values) {
  const int64_t inner = type.getInner();
  if (type.getElementBytes() != 4 || type.getSwizzle() != 128 || transfers.size() % 4 != 0 ||
      layout.hasReplicas() ||
      layout.digits(Owner::Lane) !=
          SmallVector<Digit>{{Owner::Lane, 4, inner, 2}, {Owner::Lane, 8, 1 - inner, 1}} ||
      !llvm::all_of(transfers, [](const Transfer &transfer) {
        return transfer.valid.constant().value_or(0) != 0 && transfer.registers.size() == 2;
      }))
    return false;
  for (const size_t i : llvm::seq(transfers.size()))
    if (transfers[i].address.offset != transfers[i ^ 2].address.offset)
      return false;
  const Val odd = (e.team.lane & 4) != 0;
  for (auto [i, own] : llvm::enumerate(transfers)) {
    const Transfer &other = transfers[i ^ 2];
    const Val first = e.b.select(odd, values[other.registers[0]], values[own.registers[0]]);
    const Val second = e.b.select(odd, values[other.registers[1]], values[own.registers[1]]);
    storeVector("st.shared",
                {e.b.select(odd, other.address.base, own.address.base), own.address.offset},
                own.valid, {first, second});
  }
  return true;
}

void SharedTile::write(const Layout &layout, layout::Shape shape, layout::Shape offsets,
                       ArrayRef<Val> values) {
  Window window{Point(offsets), Point(offsets.size(), 1), Point(type.getShape())};
  for (auto [limit, offset, extent] : llvm::zip(window.limits, offsets, shape))
    limit = std::min(limit, offset + extent);
  const Val first = e.isFirstReplica(layout);
  if (e.card.stmatrix && !Layout(layout.digits(Owner::Lane)).hasReplicas()) {
    if (const std::optional<SmallVector<Transfer>> whole = matrices(layout, window)) {
      e.b.when(first, [&] {
        for (const Transfer &transfer : *whole) {
          const Vals words = pack(pick(values, transfer.registers));
          e.b.ptx(fmt::format("stmatrix.{} [$+{}], $;", matrixForm(layout, words.size()),
                              transfer.address.offset),
                  {transfer.address.base, list(words)});
        }
      });
      return;
    }
  }
  const SmallVector<Transfer> transfers = vectors(layout, window);
  if (writeCrosswise(layout, transfers, values))
    return;
  for (const Transfer &transfer : transfers)
    storeVector("st.shared", transfer.address, first & transfer.valid,
                pick(values, transfer.registers));
}

} // namespace kiln::codegen
