#include "frontend/padding/paths.h"

#include "frontend/padding/elementwise.h"

namespace kiln::frontend {
namespace {

using Role = Edge::Role;

constexpr size_t mostGuards = 4;

/// Changes each tile of `object`, given the tiles of its type at the same place in all the
/// `others`.
Object mapTiles(Emitter &e, const Object &object, ArrayRef<Object> others,
                llvm::function_ref<void(Tile &, ArrayRef<Tile>)> change) {
  if (const auto *tuple = object.as<Tuple>()) {
    std::vector<Object> items = tuple->items();
    for (auto [i, item] : llvm::enumerate(items)) {
      SmallVector<Object, 3> parts;
      for (const Object &other : others) {
        if (!other.is<Tuple>() || other.as<Tuple>()->items().size() != items.size())
          return object;
        parts.push_back(other.as<Tuple>()->items()[i]);
      }
      item = mapTiles(e, item, parts, change);
    }
    return e.tuple(std::move(items));
  }
  if (!object.is<Tile>() || isScalar(object))
    return object;
  Tile result = *object.as<Tile>();
  SmallVector<Tile, 3> tiles;
  for (const Object &other : others) {
    if (!other.is<Tile>() || other.as<Tile>()->value.getType() != result.value.getType())
      return object;
    tiles.push_back(*other.as<Tile>());
  }
  change(result, tiles);
  return result;
}

const Edge *findAbsent(const Padding &padding, const Edge &edge) {
  const Edge *same = findEdge(padding, edge);
  return same && same->isAbsent() ? same : nullptr;
}

bool isMask(const Edge &edge) { return edge.passed && !edge.guard; }

/// Makes sure that a form passes on a mask along the axes of `edge`. True if the form changed.
bool passMask(Tile &form, const Edge &edge) {
  const auto mask = llvm::find_if(
      form.padding, [&](const Edge &own) { return isMask(own) && own.hasAxesOf(edge); });
  if (mask != form.padding.end()) {
    const Contents joined = mask->contents | edge.contents;
    return std::exchange(mask->contents, joined) != joined;
  }
  form.padding.push_back({.presence = std::make_shared<Presence>(Presence{.key = 1}),
                          .axes = llvm::to_vector<2>(axesOf(edge)),
                          .contents = {edge.contents.values, edge.contents.doubt},
                          .passed = true});
  return true;
}

/// Marks the axes of an edge as those of an accumulator. True if that is news.
bool markTotal(Padding &padding, const Edge &edge) {
  const size_t before = padding.size();
  for (const int64_t axis : edge.axes)
    if (llvm::none_of(padding,
                      [&](const Edge &own) { return own.role == Role::Total && own.along(axis); }))
      padding.push_back(totalAlong(axis));
  return padding.size() > before;
}

/// Whether the elements of `value` are computed from those of `source`.
bool dependsOn(Emitter &e, Value value, Value source) {
  SmallVector<Value> pending = {value};
  llvm::DenseSet<Value> seen;
  while (!pending.empty()) {
    const Value next = pending.pop_back_val();
    if (next == source)
      return true;
    mlir::Operation *op = next.getDefiningOp();
    if (!op || tile::shapeOf(next).empty() || e.canSee(next) || !seen.insert(next).second)
      continue;
    llvm::append_range(pending, op->getOperands());
    for (mlir::Region &region : op->getRegions())
      llvm::append_range(pending, region.front().back().getOperands());
  }
  return false;
}

void joinEdges(Emitter &e, Tile &form, ArrayRef<Tile> sides) {
  Padding all;
  for (const Tile &side : sides)
    for (const Edge &edge : side.padding)
      if (!findAbsent(all, edge) && (edge.isAbsent() || !findEdge(all, edge)))
        all.insert(edge.isAbsent() ? all.begin() : all.end(), edge);
  form.padding.clear();
  for (Edge edge : all) {
    if (findEdge(form.padding, edge) && edge.role != Role::Total)
      continue;
    const Edge *a = findAbsent(sides[0].padding, edge), *b = findAbsent(sides[1].padding, edge);
    const bool varies = edge.isAbsent() && (!a || !b || a->guard || b->guard);
    // A guard keeps an edge recognisable as a span's, which is worth it for a few.
    if (!isVisible(e, edge) ||
        (varies && (!edge.presence->count || form.padding.size() >= mostGuards))) {
      for (const Edge *own : {a, b})
        if (own)
          passMask(form, *own);
      continue;
    }
    if (!edge.isAbsent() && edge.role != Role::Total && form.padding.size() >= 2 * mostGuards)
      continue;
    edge.contents = contentsAt(sides[0], edge) | contentsAt(sides[1], edge);
    edge.contents.partialSum = (!a || a->contents.partialSum) && (!b || b->contents.partialSum);
    edge.passed = varies;
    edge.guard = edge.passed ? e.constant(1, DType::Bool) : Value();
    form.padding.push_back(edge);
  }
}

/// One round of `Assumption::revise`, for one tile.
class Revision {
public:
  Revision(Emitter &e, Tile &form, ArrayRef<Tile> tiles)
      : e(e), form(form), initial(tiles[0]), entry(tiles[1]), last(tiles[2]) {}

  bool run() {
    dropBrokenEdges();
    for (const Edge &edge : last.padding) {
      if (edge.role == Role::Total)
        changed |= markTotal(form.padding, edge);
      else if (edge.role <= Role::Margin && !isVisible(e, edge))
        addVarying(edge);
      else if (edge.isAbsent() && !findAbsent(form.padding, edge))
        addInvariant(edge);
    }
    return changed;
  }

private:
  /// Checks the edges that were assumed to last through the body.
  void dropBrokenEdges() {
    const Padding assumed = std::exchange(form.padding, edgesWhere(form.padding, isMask));
    for (Edge edge : assumed) {
      if (isMask(edge))
        continue;
      const Edge *after = findEdge(last.padding, edge);
      const Edge *before = findAbsent(initial.padding, edge);
      const bool lasts =
          after && after->role == edge.role && (!edge.guard || edge.guard == after->guard);
      if (edge.role == Role::Total || lasts || (edge.isAbsent() && !before)) {
        if (edge.contents != Contents() &&
            (edge.contents | contentsAt(last, edge)) != edge.contents) {
          edge.contents = {};
          changed = true;
        }
        form.padding.push_back(edge);
        continue;
      }
      changed = true;
      if (before)
        passMask(form, *before);
    }
  }

  bool updates() {
    if (!dependent)
      dependent = dependsOn(e, last.value, entry.value);
    return *dependent;
  }

  void addVarying(const Edge &edge) {
    // Once marked, an accumulator no longer takes on such an edge.
    if (!findEdge(entry.padding, edge) && updates() && markTotal(form.padding, edge))
      changed = marked = true;
    else if (edge.isAbsent() && !marked)
      changed |= passMask(form, edge);
  }

  /// A variable that starts as a constant, or is updated, has such an edge from the start, just as
  /// it has its shape.
  void addInvariant(Edge edge) {
    const bool hasOwn = llvm::any_of(initial.padding, [&](const Edge &own) {
      return (own.isStop() && own.crosses(edge) && !own.coincides(edge)) ||
             (own.isAbsent() && own.coincides(edge));
    });
    if (hasOwn || !(splatOf(initial.value) || updates())) {
      changed |= passMask(form, edge);
      if (updates())
        changed |= markTotal(form.padding, edge);
      return;
    }
    // What the body only adds zero to is likely to hold what it started with.
    edge.contents = edge.contents.partialSum ? contentsAt(initial, edge) : Contents();
    edge.contents.partialSum = false;
    edge.guard = {};
    std::erase_if(form.padding, [&](const Edge &own) { return own.coincides(edge); });
    form.padding.push_back(edge);
    changed = true;
  }

  Emitter &e;
  Tile &form;
  const Tile &initial, &entry, &last;
  std::optional<bool> dependent;
  bool changed = false, marked = false;
};

bool isTotal(const Edge &edge) { return edge.role == Role::Total; }

} // namespace

Object withJoinedEdges(Emitter &e, const Object &form, const Object &a, const Object &b) {
  return mapTiles(e, form, {a, b},
                  [&](Tile &tile, ArrayRef<Tile> sides) { joinEdges(e, tile, sides); });
}

Object withEdgesOf(Emitter &e, const Object &object, const Object &form) {
  return mapTiles(e, object, form,
                  [&](Tile &tile, ArrayRef<Tile> forms) { tile.padding = forms[0].padding; });
}

SmallVector<Value> passedValues(Emitter &e, const Tile &x, const Tile &form) {
  SmallVector<Value> values;
  for (const Edge &slot : form.padding) {
    if (isMask(slot)) {
      const Padding edges = edgesWhere(x.padding, [&](const Edge &edge) {
        return edge.isAbsent() && edge.hasAxesOf(slot) && !findAbsent(form.padding, edge);
      });
      values.push_back(maskOn(e, edges, slot.axes, x.shape()));
    } else if (slot.passed) {
      const Edge *own = findAbsent(x.padding, slot);
      values.push_back(own && own->guard ? own->guard : e.constant(own ? 1 : 0, DType::Bool));
    }
  }
  return values;
}

void receiveValues(Padding &padding, ArrayRef<Value> &values) {
  for (Edge &edge : padding) {
    if (isMask(edge))
      edge.presence = edgeOfMask(values.consume_front(), edge.axes).presence;
    else if (edge.passed)
      edge.guard = values.consume_front();
    edge.passed = false;
  }
}

bool Assumption::revise(Emitter &e, const Object &initial, const Object &entry,
                        const Object &last) {
  bool changed = false;
  form = mapTiles(e, form, {initial, entry, last}, [&](Tile &tile, ArrayRef<Tile> tiles) {
    changed |= Revision(e, tile, tiles).run();
    if (!accumulates && llvm::any_of(tile.padding, isTotal) &&
        dependsOn(e, tiles[2].value, tiles[1].value))
      changed = accumulates = true;
  });
  return changed;
}

std::optional<Object> asAccumulator(Emitter &e, const Object &initial, const Object &first,
                                    const Object &later) {
  bool found = false;
  const Object marked = mapTiles(e, initial, {first, later}, [&](Tile &x, ArrayRef<Tile> after) {
    const Padding fresh = edgesWhere(after[1].padding, [&](const Edge &edge) {
      return edge.role != Role::Tested && !findEdge(after[0].padding, edge);
    });
    if (fresh.empty() || !dependsOn(e, after[1].value, after[0].value))
      return;
    found = true;
    for (const Edge &edge : fresh)
      markTotal(x.padding, edge);
  });
  return found ? std::optional(marked) : std::nullopt;
}

Object accumulate(Emitter &e, const Object &old, const Object &value) {
  return mapTiles(e, value, old, [&](Tile &x, ArrayRef<Tile> before) {
    const Padding totals = edgesWhere(before[0].padding, [&](const Edge &edge) {
      return isTotal(edge) && findEdge(x.padding, edge);
    });
    const auto isNew = [&](const Edge &edge) {
      return !findAbsent(before[0].padding, edge) &&
             llvm::any_of(totals, [&](const Edge &total) { return total.crosses(edge); });
    };
    const Padding held = edgesWhere(x.padding, [&](const Edge &edge) {
      const bool whole = llvm::none_of(
          before[0].padding, [&](const Edge &own) { return own.isAbsent() && own.crosses(edge); });
      return isNew(edge) &&
             (edge.role == Role::Stale ||
              (edge.isAbsent() && (whole || edge.presence->kind != Presence::Kind::Either)));
    });
    x = replaced(e, x, edgesWhere(held, [](const Edge &edge) { return !edge.contents.partialSum; }),
                 before[0]);
    std::erase_if(x.padding, [&](const Edge &edge) {
      return findEdge(held, edge) || (isNew(edge) && !edge.isAbsent() && !isTotal(edge));
    });
  });
}

} // namespace kiln::frontend
