#include "runtime/simulator/tensor_map.h"

#include "runtime/base/error.h"

#include <algorithm>

namespace kiln::sim {
namespace {

constexpr uint64_t mapMark = 0x70616d64656c6974;
static_assert(sizeof(TiledMap) <= sizeof(TensorMap));

void require(bool holds, std::string_view rule, uint64_t found) {
  if (!holds)
    fail("cannot encode a tensor map: {}, but is {}", rule, found);
}

} // namespace

void TiledMap::encode(const MapLayout &layout, TensorMap &map) {
  const size_t rank = layout.extents.size();
  require(rank > 0 && layout.box.size() == rank && layout.strides.size() == rank - 1,
          "the rank must be positive and match the box and the strides", rank);
  TiledMap tiled{.mark = mapMark,
                 .address = reinterpret_cast<uint64_t>(layout.address),
                 .rowStep = uint16_t(layout.rowStep),
                 .rank = uint16_t(rank),
                 .swizzle = uint16_t(layout.swizzle),
                 .type = layout.type};
  require(tiled.address % 16 == 0, "the address must be a multiple of 16", tiled.address);
  require(layout.rowStep > 0 && layout.rowStep <= 8, "a step must be from 1 to 8", layout.rowStep);
  for (size_t axis = 0; axis < rank; ++axis) {
    const uint64_t extent = tiled.extents[axis] = layout.extents[axis];
    const uint64_t stride = tiled.strides[axis] =
        axis ? layout.strides[axis - 1] : bytesOf(layout.type);
    tiled.box[axis] = axis == 1 ? (layout.box[1] - 1) / layout.rowStep + 1 : layout.box[axis];
    require(extent > 0 && extent <= uint64_t{1} << 32, "an extent must be from 1 to 2^32", extent);
    require(axis == 0 || (stride % 16 == 0 && stride < uint64_t{1} << 40),
            "a stride must be a multiple of 16 below 2^40", stride);
    require(layout.box[axis] > 0 && layout.box[axis] <= 256,
            "an extent of the box must be from 1 to 256", layout.box[axis]);
  }
  const uint64_t rowBytes = tiled.box[0] * tiled.strides[0];
  require(rowBytes % 16 == 0, "a row of the box must be a multiple of 16 bytes", rowBytes);
  require(layout.swizzle == 0 || layout.swizzle == 32 || layout.swizzle == 64 ||
              layout.swizzle == 128,
          "the swizzle must be 0, 32, 64 or 128 bytes", layout.swizzle);
  require(layout.swizzle == 0 || rowBytes == layout.swizzle,
          "a row of the box must be as many bytes as the swizzle", rowBytes);
  map = {};
  std::memcpy(map.bytes.data(), &tiled, sizeof tiled);
}

std::optional<TiledMap> TiledMap::decode(const uint8_t *bytes) {
  TiledMap tiled;
  std::memcpy(&tiled, bytes, sizeof tiled);
  return tiled.mark == mapMark ? std::optional(tiled) : std::nullopt;
}

std::vector<Chunk> TiledMap::chunks(std::span<const int32_t> start, uint32_t base) const {
  size_t rows = 1;
  for (size_t axis = 1; axis < rank; ++axis)
    rows *= box[axis];
  const auto elementBytes = static_cast<int64_t>(strides[0]);
  const int64_t first = start[0] * elementBytes, rowEnd = extents[0] * elementBytes;
  std::vector<Chunk> result;
  for (size_t row = 0; row < rows; ++row) {
    // The sum may wrap, as it does on the hardware.
    uint64_t rowAddress = address;
    bool inside = true;
    for (size_t axis = 1, rest = row; axis < rank; rest /= box[axis++]) {
      const uint64_t index = int64_t{start[axis]} + rest % box[axis] * (axis == 1 ? rowStep : 1);
      inside &= index < extents[axis];
      rowAddress += index * strides[axis];
    }
    for (int64_t at = first; at < first + box[0] * elementBytes; at += 16) {
      const int64_t valid = inside && at >= 0 ? std::clamp<int64_t>(rowEnd - at, 0, 16) : 0;
      result.push_back(
          {swizzled(base + 16 * result.size(), swizzle), uint32_t(valid), rowAddress + at});
    }
  }
  return result;
}

} // namespace kiln::sim
