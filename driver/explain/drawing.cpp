// Draws a tile's layout: a cell for each element, coloured by warp and labelled `lane:register`.
#include "dialect/sched/sched.h"
#include "dialect/tile/scalar.h"
#include "driver/explain/explain.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

#include <llvm/ADT/StringExtras.h>

using namespace mlir;
using kiln::layout::Layout;
using kiln::layout::Owner;

namespace kiln::explain {
namespace {

constexpr int64_t cellWidth = 40, cellHeight = 18, left = 96, top = 84;
/// Where a tile of one axis wraps.
constexpr int64_t wrapColumns = 32;

/// The position of an op in the kernel's own text: that of the outermost call, if it was inlined.
FileLineColLoc outermost(Location location) {
  while (auto call = dyn_cast<CallSiteLoc>(location))
    location = call.getCaller();
  return location->findInstanceOf<FileLineColLoc>();
}

Value tileOf(Operation *op) {
  if (isa<tile::StoreOp, sched::StoreBlockOp>(op))
    return op->getOperand(0);
  return op->getNumResults() && !op->getNumRegions() ? op->getResult(0) : Value();
}

Value findTile(tile::KernelOp kernel, unsigned line, unsigned column) {
  Value found;
  std::set<std::pair<unsigned, unsigned>> positions;
  kernel.walk([&](Operation *op) {
    const Value tile = tileOf(op);
    const FileLineColLoc position = outermost(op->getLoc());
    if (!tile || !isa<RankedTensorType>(tile.getType()) || !position)
      return;
    positions.emplace(position.getLine(), position.getColumn());
    if (position.getLine() == line && (column == 0 || position.getColumn() == column))
      found = tile;
  });
  if (found)
    return found;
  const auto names = llvm::map_to_vector(positions, [](auto position) {
    return fmt::format("{}:{}", position.first, position.second);
  });
  fail("{} holds no tile in registers at {}{}; it does at {}", kernel.getName().str(), line,
       column ? fmt::format(":{}", column) : "",
       names.empty() ? "no line" : llvm::join(names, ", "));
}

struct Holder {
  int64_t warp = -1, lane = 0, reg = 0;
};

/// The first holder of each element, in row-major order.
std::vector<Holder> holdersOf(const Layout &layout, layout::Shape shape) {
  std::vector<Holder> holders(ShapedType::getNumElements(shape));
  const auto warps = layout.offsets(Owner::Warp, shape.size());
  const auto lanes = layout.offsets(Owner::Lane, shape.size());
  const auto registers = layout.offsets(Owner::Register, shape.size());
  for (auto [warp, warpOffset] : llvm::enumerate(warps))
    for (auto [lane, laneOffset] : llvm::enumerate(lanes))
      for (auto [reg, offset] : llvm::enumerate(registers)) {
        int64_t index = 0;
        bool inside = true;
        for (auto [axis, extent] : llvm::enumerate(shape)) {
          const int64_t position = warpOffset[axis] + laneOffset[axis] + offset[axis];
          inside &= position < extent;
          index = index * extent + position;
        }
        if (inside && holders[index].warp < 0)
          holders[index] = {int64_t(warp), int64_t(lane), int64_t(reg)};
      }
  return holders;
}

/// As in `[3, 0]`.
std::string positionOf(int64_t index, layout::Shape shape) {
  layout::Point position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = index % shape[axis];
  return fmt::format("[{}]", fmt::join(position, ", "));
}

std::string draw(Value tile) {
  const Layout layout = layout::layoutOf(tile);
  const layout::Shape shape = tile::shapeOf(tile);
  const std::vector<Holder> holders = holdersOf(layout, shape);
  const int64_t count = std::ssize(holders), warps = layout.count(Owner::Warp);
  const int64_t columns = shape.size() == 1 ? std::min(count, wrapColumns) : shape.back();
  const int64_t rows = llvm::divideCeilSigned(count, columns);

  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="monospace" font-size="10">
<style>.cells text {{ text-anchor: middle }}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="8" y="20" font-size="14">{}; warps: {}, registers a thread: {}</text>
<text x="8" y="38">Each element shows lane:register, in its warp's colour.{}{}</text>
)",
      left + std::max({columns, warps * 3 / 2, int64_t{16}}) * cellWidth + 8,
      top + rows * cellHeight + 8, describe(tile::dtypeOf(tile.getType()), shape), warps,
      layout.count(Owner::Register), layout.hasReplicas() ? " Of replicas, the first." : "",
      layout.isPadded(shape) ? " Padding is left out." : "");
  const auto cell = [&](int64_t x, int64_t y, int64_t width, Holder holder,
                        const std::string &label) {
    svg += fmt::format(
        R"svg(<rect x="{}" y="{}" width="{}" height="{}" fill="hsl({},70%,{}%)"/><text x="{}" y="{}">{}</text>)svg"
        "\n",
        x, y, width - 1, cellHeight - 1, (210 + holder.warp * 360 / warps) % 360,
        holder.lane % 2 ? 76 : 86, x + width / 2, y + 12, label);
  };
  for (int64_t row = 0; row < rows; ++row)
    svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="end">{}</text>)"
                       "\n",
                       left - 6, top + row * cellHeight + 12, positionOf(row * columns, shape));
  svg += "<g class=\"cells\">\n";
  for (int64_t warp = 0; warp < warps; ++warp)
    cell(left + warp * cellWidth * 3 / 2, 46, cellWidth * 3 / 2, {warp},
         fmt::format("warp {}", warp));
  for (int64_t column = 0; column < columns; ++column)
    svg += fmt::format(R"(<text x="{}" y="{}">{}</text>)"
                       "\n",
                       left + column * cellWidth + cellWidth / 2, top - 4, column);
  for (auto [index, holder] : llvm::enumerate(holders))
    cell(left + index % columns * cellWidth, top + index / columns * cellHeight, cellWidth, holder,
         fmt::format("{}:{}", holder.lane, holder.reg));
  return svg + "</g>\n</svg>\n";
}

} // namespace

std::string drawLayout(const driver::Source &source, std::string_view kernel, const Guard &guard,
                       Target target, unsigned line, unsigned column) {
  driver::Compilation compilation(source, kernel, guard);
  compilation.schedule(target);
  return draw(findTile(compilation.kernel(), line, column));
}

} // namespace kiln::explain
