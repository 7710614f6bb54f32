#include "frontend/elaborate/printing.h"

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {
namespace {

/// Text with run-time values in it: a piece before each value, and one after the last.
struct Line {
  void append(Emitter &e, ArrayRef<Object> objects, StringRef separator) {
    for (const Object &object : objects) {
      pieces.back() += &object == objects.begin() ? "" : separator;
      append(e, object);
    }
  }

  void append(Emitter &e, const Object &object) {
    e.spend();
    if (const auto *text = object.as<StringRef>()) {
      e.spend(text->size() / 8);
      pieces.back() += *text;
    } else if (const auto *type = object.as<DType>()) {
      pieces.back() += nameOf(*type);
    } else if (object.is<Tile>() || object.is<Span>()) {
      values.push_back(toTile(e, object));
      pieces.emplace_back();
    } else if (const auto *mixed = object.as<Text>()) {
      append(e, mixed->parts.items(), "");
    } else if (const auto *tuple = object.as<Tuple>()) {
      pieces.back() += "(";
      append(e, tuple->items(), ", ");
      pieces.back() += tuple->items().size() == 1 ? ",)" : ")";
    } else if (const auto *tensor = object.as<Tensor>()) {
      e.error("a whole tensor cannot be printed; print a tile of it, or {}.shape", tensor->name);
    } else {
      pieces.back() += describe(object);
    }
  }

  SmallVector<std::string> pieces = {""};
  SmallVector<Tile> values;
};

} // namespace

Object interpolate(Emitter &e, std::vector<Object> pieces) {
  Line line;
  line.append(e, pieces, "");
  if (line.values.empty())
    return e.save(line.pieces.front());
  return Text{e.tuple(std::move(pieces))};
}

void print(Emitter &e, ArrayRef<Object> objects) {
  // Host code prints through a program of its own, which keeps its lines in order with the others.
  if (e.stage == Stage::Host) {
    e.enter(e.create<tile::GridOp>(mlir::ValueRange(e.integer(1))).getBody());
    e.stage = Stage::Program;
    print(e, objects);
    e.stage = Stage::Host;
    return e.leave();
  }
  Line line;
  line.append(e, objects, " ");
  SmallVector<Value> values;
  SmallVector<bool> signs;
  for (const Tile &tile : line.values) {
    values.push_back(tile.value);
    signs.push_back(isUnsigned(tile.dtype));
  }
  const SmallVector<StringRef> pieces(line.pieces.begin(), line.pieces.end());
  e.create<tile::PrintOp>(e.builder.getStrArrayAttr(pieces), signs, values);
}

} // namespace kiln::frontend
