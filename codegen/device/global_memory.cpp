// Loads, stores and atomics as predicated vector accesses, which work for any tensor and layout.
#include "codegen/device/atomics.h"
#include "codegen/device/shared_tile.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/windows.h"
#include "runtime/base/variant.h"

#include <fmt/format.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// A branch around a load keeps all its elements in registers at once, so it suits only so many.
constexpr size_t fewElements = 16;

/// Where one subscript puts an element, and whether that is in bounds.
struct Part {
  Val bytes, valid;
  int64_t offset = 0;
  /// Along a run that an edge may divide, the elements from this one to the edge.
  Val left;
};

/// Registers that are moved together.
struct Vector {
  SmallVector<int64_t> registers;
  Address address;
  Val valid, left;

  Vals of(ArrayRef<Val> values) const {
    return llvm::map_to_vector(registers, [&](int64_t r) { return values[r]; });
  }
};

/// An index as another plus a small constant, which may be zero.
std::pair<Value, int64_t> withoutConstant(Value index, const passes::Integers &integers) {
  auto inside = [](Value value) {
    Operation *op = value.getDefiningOp();
    return isa_and_present<arith::ExtSIOp, arith::TruncIOp>(op) ? op->getOperand(0) : value;
  };
  if (auto sum = inside(index).getDefiningOp<arith::AddIOp>())
    if (const passes::Bounds step = integers[inside(sum.getRhs())];
        step.low == step.high && step.low < 1 << 16)
      return {inside(sum.getLhs()), step.low};
  return {index, 0};
}

class Addresses {
public:
  Addresses(Emitter &e, tile::Access access)
      : e(e), b(e.b), access(access), subscripts(access.getSubscripts()),
        layout(e.layoutOf(access.getTile())), shape(tile::shapeOf(access.getTile())),
        offsets(layout.offsets(Owner::Register, shape.size())), memory(e[access.getMemory()]),
        facts(tile::factsOf(access.getMemory())), run(passes::runOf(access, e.integers)),
        bytes(bytesOf(tile::dtypeOf(access.getMemory().getType()))) {}

  using Move = function_ref<Vals(ArrayRef<Vector>)>;

  /// Calls `move` on the longest vectors that `mask` does not divide. If the tensor's edge could
  /// cut through one, a tile that reaches the edge goes element by element instead.
  Vals inVectors(ArrayRef<Val> mask, Move move) {
    int64_t length = run.axis < 0 ? 1 : std::min(run.vector, layout.vector(run.axis));
    while (length > 1 && divides(mask, length))
      length /= 2;
    if (auto load = dyn_cast<tile::LoadOp>(*access); load && mask.empty() && length == 1 &&
                                                     offsets.size() <= fewElements &&
                                                     passes::gathersColumns(load))
      return testedOnce(vectors(mask, length), move);
    if (length == 1 || run.evenEdge)
      return move(vectors(mask, length));
    const size_t axis = facts.getUnitAxis();
    const Val start = e.scalar(subscripts[axis].index), limit = limitOf(axis);
    return b.ifElse((start >= 0) & (limit - start >= shape[run.axis]),
                    [&] { return move(vectors(mask, length)); },
                    [&] { return move(vectors(mask, 1)); });
  }

  SmallVector<Vector> vectors(ArrayRef<Val> mask, int64_t length) {
    const Vals real = e.areElements(layout, shape);
    Val first = memory[0];
    Val always = isa<tile::LoadOp>(access) ? b.boolean(true) : e.isFirstReplica(layout);
    SmallVector<SmallVector<Part>> parts;
    for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
      if (subscript.isPoint()) {
        const Part part = pointed(axis, parts);
        std::tie(first, always) = std::pair(first + part.bytes, always & part.valid);
      } else if (subscript.isSpan()) {
        parts.push_back(spanned(axis, first, length));
      } else if (const SmallVector<size_t> axes = zippedWith(axis); axes.front() == axis) {
        parts.push_back(gathered(axes));
      }
    }
    SmallVector<Vector> all;
    tests = real;
    tests.push_back(always);
    for (auto [r, offset] : llvm::enumerate(offsets)) {
      if (!starts(offset, length))
        continue;
      Vector vector{registersFrom(r, length), {first}, always & real[r]};
      for (const SmallVector<Part> &part : parts) {
        vector.address = {vector.address.base + part[r].bytes,
                          vector.address.offset + part[r].offset};
        vector.valid = vector.valid & part[r].valid;
        vector.left = part[r].left.isSet() ? part[r].left : vector.left;
        tests.push_back(part[r].valid);
      }
      vector.valid = mask.empty() ? vector.valid : vector.valid & mask[r];
      all.push_back(vector);
    }
    return all;
  }

private:
  /// A predicate and a fill for each element cost almost as much as its address and its load, and
  /// gathered indices are seldom out of bounds. So a thread first tests all of its rows and
  /// columns.
  Vals testedOnce(ArrayRef<Vector> vectors, Move move) {
    SmallVector<Vector> untested(vectors);
    for (Vector &vector : untested)
      vector.valid = b.boolean(true);
    Val allValid = b.boolean(true);
    for (DenseSet<Value> seen; const Val test : tests)
      allValid = seen.insert(test.value).second ? allValid & test : allValid;
    return b.ifElse(allValid, [&] { return move(untested); }, [&] { return move(vectors); });
  }

  bool starts(const Point &offset, int64_t length) const {
    return length == 1 || offset[run.axis] % length == 0;
  }

  SmallVector<int64_t> registersFrom(size_t r, int64_t length) const {
    SmallVector<int64_t> registers = {static_cast<int64_t>(r)};
    for (Point at = offsets[r]; std::ssize(registers) < length;) {
      ++at[run.axis];
      registers.push_back(layout.registerAt(at));
    }
    return registers;
  }

  bool divides(ArrayRef<Val> mask, int64_t length) const {
    return llvm::any_of(llvm::seq(mask.size()), [&](size_t r) {
      return starts(offsets[r], length) &&
             llvm::any_of(registersFrom(r, length),
                          [&](int64_t other) { return !mask[other].sameAs(mask[r]); });
    });
  }

  Value extentOf(size_t axis) { return tile::extentsOf(access.getMemory())[axis]; }

  Val strideOf(size_t axis) {
    if (static_cast<int>(axis) == facts.getUnitAxis())
      return b.int64(bytes);
    return b.resize(memory[1 + axis], b.i64, /*isSigned=*/true) * bytes;
  }

  /// The first index of a span's axis that is out of bounds; never negative.
  Val limitOf(size_t axis) {
    const Val extent = e.scalar(extentOf(axis));
    if (passes::stopsAtExtent(access, axis, e.integers))
      return extent;
    return b.intrinsic(
        "smax", {b.intrinsic("smin", {e.scalar(subscripts[axis].stop), extent}), b.int64(0)});
  }

  /// The narrowest type in which a subscript's indices can be checked.
  Type checkedAs(size_t axis) {
    const passes::Bounds index = e.integers[subscripts[axis].index];
    const int64_t extent = e.integers[extentOf(axis)].high;
    // A span's positions are yet to be added to its index.
    const bool fits = subscripts[axis].isSpan()
                          ? extent <= smallExtent && index.high <= INT32_MAX - (1 << 24)
                          : extent <= INT32_MAX;
    return fits && index.fitsInt32() ? b.i32 : b.i64;
  }

  Part indexed(size_t axis, Val index) {
    const Type type = checkedAs(axis);
    return {index * strideOf(axis),
            below(b.resize(index, type), b.resize(e.scalar(extentOf(axis)), type))};
  }

  /// The constant part of an index goes to `parts`, to be added last. The accesses of an unrolled
  /// loop then share the rest of their address, and of their test.
  Part pointed(size_t axis, SmallVectorImpl<SmallVector<Part>> &parts) {
    const Val index = e.scalar(subscripts[axis].index);
    const auto [start, step] = withoutConstant(subscripts[axis].index, e.integers);
    const passes::Bounds bounds = e.integers[start];
    if (step <= 0 || checkedAs(axis) != b.i32 || bounds.low < 0 || bounds.high > INT32_MAX - step)
      return indexed(axis, index);
    const Val first = b.resize(e.scalar(start), b.i32);
    const Val room = b.resize(e.scalar(extentOf(axis)), b.i32) - first;
    parts.emplace_back(offsets.size(), Part{strideOf(axis) * step, room > step});
    return {b.resize(first, b.i64, /*isSigned=*/true) * strideOf(axis), b.boolean(true)};
  }

  /// The axes whose indices run together with this one's, as those of `zip` do, and can be worked
  /// out with it in 32 bits.
  SmallVector<size_t> zippedWith(size_t axis) const {
    const tile::Subscript &own = subscripts[axis];
    return llvm::filter_to_vector(llvm::seq(subscripts.size()), [&](size_t other) {
      return other == axis || (facts.getSmall() && subscripts[other].isGather() &&
                               subscripts[other].axis == own.axis &&
                               subscripts[other].index.getType() == own.index.getType());
    });
  }

  /// An index that is in bounds fits 32 bits, so each axis takes one wide product and sum.
  Part zipped(ArrayRef<size_t> axes, size_t r) {
    Val elements = b.int64(0), valid = b.boolean(true);
    for (const size_t axis : axes) {
      const Val index = e[subscripts[axis].index][r];
      const Val stride = static_cast<int>(axis) == facts.getUnitAxis()
                             ? b.int32(1)
                             : b.resize(memory[1 + axis], b.i32);
      elements =
          b.purePtx("mad.wide.s32 $, $, $, $;", b.i64, {b.resize(index, b.i32), stride, elements});
      valid = valid & indexed(axis, index).valid;
    }
    return {elements * bytes, valid};
  }

  SmallVector<Part> gathered(ArrayRef<size_t> axes) {
    const tile::Subscript &subscript = subscripts[axes[0]];
    const Layout own = e.layoutOf(subscript.index);
    const Vals indices = e[subscript.index];
    const SmallVector<Part> distinct =
        llvm::map_to_vector(llvm::seq(indices.size()), [&](size_t r) {
          return axes.size() > 1 ? zipped(axes, r) : indexed(axes[0], indices[r]);
        });
    return llvm::map_to_vector(offsets, [&](const Point &offset) {
      return distinct[own.registerAt(ArrayRef(offset).drop_front(subscript.axis))];
    });
  }

  /// Also moves `first` to this thread's first element.
  SmallVector<Part> spanned(size_t axis, Val &first, int64_t length) {
    const int64_t along = subscripts[axis].axis;
    const Type type = checkedAs(axis);
    const Val index = b.resize(e.scalar(subscripts[axis].index), type) +
                      b.resize(e.position(layout, along), type);
    const Val limit = b.resize(limitOf(axis), type), stride = strideOf(axis), zero = b.int64(0);
    first = first + b.resize(index, b.i64, /*isSigned=*/true) * stride;
    const bool natural = e.integers[subscripts[axis].index].low >= 0 && type == b.i32;
    const Val room = limit - index;
    // A copy keeps the length that it was planned with, even if less is known of its start by now.
    const bool mayDivide = along == run.axis && length > (run.evenEdge ? run.vector : 1);
    DenseMap<int64_t, Part> distinct;
    return llvm::map_to_vector(offsets, [&](const Point &offset) {
      const int64_t step = offset[along];
      Part &part = distinct[step];
      if (part.valid.isSet() || !starts(offset, length))
        return part;
      const Val valid = natural ? room > step : below(index + step, limit);
      const Val left = mayDivide ? room - step : Val();
      return part = stride.constant() ? Part{zero, valid, step * bytes, left}
                                      : Part{step ? stride * step : zero, valid};
    });
  }

  Emitter &e;
  Builder &b;
  tile::Access access;
  SmallVector<tile::Subscript> subscripts;
  Layout layout;
  ArrayRef<int64_t> shape;
  SmallVector<Point> offsets;
  Vals memory;
  tile::FactsAttr facts;
  passes::Run run;
  int64_t bytes;
  /// The bounds tests of the vectors last made.
  Vals tests;
};

Vals maskOf(Emitter &e, tile::Access access) {
  return access.getMask() ? e[access.getMask()] : Vals();
}

} // namespace

void emit(Emitter &e, sched::CopyTileOp op) {
  auto load = op.getTile().getDefiningOp<tile::LoadOp>();
  const Layout layout = e.layoutOf(load);
  const Vals slot = e[op.getBuffer()];
  const sched::BufferType type = op.getBuffer().getType();
  const ArrayRef<int64_t> shape = tile::shapeOf(load);
  const Layout flat = shape == type.getShape() ? layout : *layout.reshape(shape, type.getShape());
  const SmallVector<Point> offsets = layout.offsets(Owner::Register, shape.size());
  auto registerOf = [&](int64_t r) {
    return flat == layout
               ? r
               : flat.registerAt(delinearize(linearize(offsets[r], computeStrides(shape)),
                                             computeStrides(type.getShape())));
  };
  const int64_t length = 16 / type.getElementBytes();
  DenseMap<int64_t, Vector> sources;
  for (const Vector &vector : Addresses(e, load).vectors(maskOf(e, load), length))
    sources[registerOf(vector.registers.front())] = vector;
  const Val first = e.isFirstReplica(layout);
  const SmallVector<SharedTile::Transfer> all = SharedTile(e, slot[0], type).vectors(flat);
  auto end = op.getBuffer().getDefiningOp<sched::AcquireOp>();
  const bool skewed = end.getChannel().getDefiningOp<sched::ChannelOp>().getSkewed();
  for (const size_t index : llvm::seq(all.size() * op.getPiece() / op.getPieces(),
                                      all.size() * (op.getPiece() + 1) / op.getPieces())) {
    const SharedTile::Transfer &to = all[index];
    const Vector &from = sources.at(to.registers.front());
    // The bytes that are not read are zeroed.
    const Val elements =
        from.left.isSet()
            ? e.b.resize(e.b.intrinsic("smin", {from.left, from.left.like(length)}), e.b.i32)
            : e.b.int32(length);
    e.b.ptx(fmt::format("cp.async.cg.shared.global{} [$+{}], [$+{}], 16, $;",
                        skewed ? ".L2::128B" : "", to.address.offset, from.address.offset),
            {to.address.base, from.address.base,
             skewed && !from.left.isSet()
                 ? from.valid == 0
                 : e.b.select(from.valid, elements * type.getElementBytes(), e.b.int32(0))},
            skewed ? slot[1] & first & to.valid : first & to.valid);
  }
  if (!skewed)
    e.b.ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$];", {slot[1]});
}

static void emitPrefetch(Emitter &e, tile::LoadOp op) {
  const int64_t axis = passes::runOf(op, e.integers).axis;
  const Layout layout = e.layoutOf(op);
  for (const Vector &vector : Addresses(e, op).vectors({}, axis < 0 ? 1 : layout.vector(axis)))
    e.b.ptx(fmt::format("prefetch.global.L2 [$+{}];", vector.address.offset), {vector.address.base},
            vector.valid);
  e.define(op, Vals(layout.count(Owner::Register), e.b.undefined(e.elementOf(op))));
}

void emit(Emitter &e, tile::LoadOp op) {
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<sched::CopyTileOp>))
    return;
  if (sched::hasMark(op, sched::Mark::Prefetched))
    return emitPrefetch(e, op);
  const Val fill = op.getFill() ? e.scalar(op.getFill()) : e.b.constant(e.elementOf(op), 0);
  // A non-coherent load needs memory that is constant for the whole life of its launch. One that
  // overlaps starts beside another, perhaps of another call, which may be writing any tensor.
  const bool mayChange =
      e.changing.contains(op.getMemory()) || op->getParentOfType<sched::LaunchOp>().getOverlap();
  std::string instruction = mayChange ? "ld.global" : "ld.global.nc";
  if (emitIfWindow(e, op, instruction, fill))
    return;
  const Layout layout = e.layoutOf(op);
  const passes::Run run = passes::runOf(op, e.integers);
  if (sched::hasMark(op, sched::Mark::Streamed))
    instruction += ".L1::no_allocate";
  // Reading a masked-off element of an input does no harm, and keeps the vectors whole.
  auto tensor = op.getMemory().getDefiningOp<tile::TensorOp>();
  const bool maskAfter = tensor && tensor.getMode() == tile::Mode::In && op.getMask() &&
                         !op.getMask().getDefiningOp<tile::BroadcastOp>() && run.vector > 1;
  const Vals mask = maskOf(e, op);
  Vals values =
      Addresses(e, op).inVectors(maskAfter ? Vals() : mask, [&](ArrayRef<Vector> vectors) {
        Vals loaded(layout.count(Owner::Register), fill);
        for (const Vector &vector : vectors)
          for (auto [r, value] :
               llvm::zip(vector.registers,
                         loadVector(instruction, vector.address, vector.valid, vector.of(loaded))))
            loaded[r] = value;
        return loaded;
      });
  if (maskAfter)
    for (auto [value, wanted] : llvm::zip(values, mask))
      value = e.b.select(wanted, value, fill);
  e.define(op, values);
}

/// Whether a store puts a few single words into many rows, as of the scales beside a quantised
/// tile. Other programs fill the rest of those sectors, and unless L2 is told to keep them
/// meanwhile, they cost about as much as a whole line each.
static bool writesPartsOfSectors(Emitter &e, tile::StoreOp op) {
  constexpr int64_t few = 16;
  if (passes::runOf(op, e.integers).axis >= 0 || tile::shapeOf(op.getValue()).size() != 1 ||
      passes::isIndexed(op) || !isa<sched::LaunchOp>(op->getParentOp()) ||
      bytesOf(tile::dtypeOf(op.getMemory().getType())) != 4)
    return false;
  return llvm::any_of(op->getBlock()->getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
    return ShapedType::getNumElements(tile::shapeOf(load)) >= few * tile::shapeOf(op.getValue())[0];
  });
}

void emit(Emitter &e, tile::StoreOp op) {
  const Vals values = e[op.getValue()];
  if (writesPartsOfSectors(e, op)) {
    const Val policy = e.b.l2Policy("evict_last");
    for (const Vector &vector : Addresses(e, op).vectors(maskOf(e, op), 1))
      e.b.ptx(fmt::format("st.global.L2::cache_hint.b32 [$+{}], $, $;", vector.address.offset),
              {vector.address.base, vector.of(values)[0], policy}, vector.valid);
    return;
  }
  const char *instruction = sched::hasMark(op, sched::Mark::Contested)  ? "st.relaxed.gpu.global"
                            : sched::hasMark(op, sched::Mark::Streamed) ? "st.global.cs"
                                                                        : "st.global";
  Addresses(e, op).inVectors(maskOf(e, op), [&](ArrayRef<Vector> vectors) {
    for (const Vector &vector : vectors)
      storeVector(instruction, vector.address, vector.valid, vector.of(values));
    return Vals();
  });
}

void emit(Emitter &e, tile::AtomicOp op) {
  Vals values = e[op.getValue()];
  if (addsVectors(e, op)) {
    Addresses(e, op).inVectors(maskOf(e, op), [&](ArrayRef<Vector> vectors) {
      auto add = [&](bool tested) {
        for (const Vector &vector : vectors)
          emitVectorAdd(e, op, vector.address, tested ? vector.valid : e.b.boolean(true),
                        vector.of(values));
        return Vals();
      };
      // ptxas branches round each of these that has a predicate, so many share one test.
      Val all = e.b.boolean(true);
      for (const Vector &vector : vectors)
        all = all & vector.valid;
      return vectors.size() < 8
                 ? add(true)
                 : e.b.ifElse(all, [&] { return add(false); }, [&] { return add(true); });
    });
    return;
  }
  const Vals expected = op.getExpected() ? e[op.getExpected()] : values;
  const SmallVector<Vector> elements = Addresses(e, op).vectors(maskOf(e, op), 1);
  if (ordersByBits(op))
    return emitExtremes(
        e, op,
        llvm::map_to_vector(elements,
                            [](const Vector &at) { return at.address.base + at.address.offset; }),
        llvm::map_to_vector(elements, [](const Vector &at) { return at.valid; }), values);
  auto update = [&](bool guarded) {
    for (auto [element, value, old] : llvm::zip(elements, values, expected))
      if (const Val before = emitAtomic(e, op, element.address.base + element.address.offset,
                                        guarded ? element.valid : e.b.boolean(true), value, old);
          !op->use_empty())
        value = before;
    return Vals();
  };
  // ptxas gives each guarded sum a branch of its own, so one branch skips the guards if all hold.
  if (!e.card.wideAtomics && op->use_empty() && op.getKind() == tile::AtomicKind::Add &&
      llvm::is_contained({e.b.f32, e.b.i32}, e.elementOf(op)) && elements.size() >= 8) {
    Val all = e.b.boolean(true);
    for (const Vector &element : elements)
      all = all & element.valid;
    e.b.ifElse(all, [&] { return update(false); }, [&] { return update(true); });
  } else {
    update(true);
  }
  e.define(op, values);
}

} // namespace kiln::codegen
