// The ops on buffers.
#include "codegen/device/shared_tile.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// The element of a buffer that one register of an index tile picks, and whether there is one.
struct Pick {
  size_t index;
  Address address;
  Val valid;
};

/// Leaves out the registers that lie outside the buffer in every thread.
template <class Indexing>
SmallVector<Pick> picksOf(Emitter &e, Indexing op) {
  const Layout layout = e.layoutOf(op.getIndex());
  const ArrayRef<int64_t> shape = tile::shapeOf(op.getIndex()),
                          limits = sched::shapeOf(op.getBuffer());
  const int64_t axis = op.getAxisAttr().getInt();
  const Point shifts = op.getOffsets() ? Point(*op.getOffsets()) : Point(limits.size(), 0);
  const Vals first = llvm::map_to_vector(llvm::seq(std::ssize(limits)),
                                         [&](int64_t a) { return e.position(layout, a); });
  SmallVector<Pick> picks;
  for (auto [index, choice, real, offset] :
       llvm::enumerate(e[op.getIndex()], e.areElements(layout, shape),
                       layout.offsets(Owner::Register, shape.size()))) {
    const Val shifted = choice + shifts[axis];
    Val valid = real & below(shifted, shifted.like(limits[axis]));
    Vals position;
    for (const int64_t a : llvm::seq(std::ssize(limits))) {
      const int64_t low = offset[a] + shifts[a], high = low + layout.threadReach(a);
      if (a != axis && (high < 0 || low >= limits[a]))
        break;
      position.push_back(a == axis ? e.b.resize(shifted, e.b.i32) : first[a] + low);
      if (a != axis && op.getOffsets() && (low < 0 || high >= limits[a]))
        valid = valid & below(position.back(), e.b.int32(limits[a]));
    }
    if (position.size() == limits.size())
      picks.push_back({index, {SharedTile(e, op.getBuffer()).addressOf(position)}, valid});
  }
  return picks;
}

} // namespace

void emit(Emitter &e, sched::AllocOp op) {
  e.define(op,
           (e.team.count > 1 ? e.shared + e.team.offset : e.shared) + op.getOffsetAttr().getInt());
}

void emit(Emitter &e, sched::ViewOp op) { e.define(op, e[op.getSource()]); }

void emit(Emitter &e, sched::WriteOp op) {
  const ArrayRef<int64_t> shape = tile::shapeOf(op.getValue());
  SharedTile(e, op.getBuffer())
      .write(e.layoutOf(op.getValue()), shape.empty() ? Point{1} : Point(shape), op.getOffsets(),
             e[op.getValue()]);
}

void emit(Emitter &e, sched::ReadOp op) {
  e.define(op, SharedTile(e, op.getBuffer())
                   .read(e.layoutOf(op), op.getOffsets(), op.getSteps(),
                         op.getOther() ? e[op.getOther()] : Vals()));
}

void emit(Emitter &e, sched::GatherOp op) {
  Vals values = op.getOther() ? Vals(e[op.getOther()])
                              : Vals(e[op.getIndex()].size(), e.b.constant(e.elementOf(op), 0));
  for (const auto &[index, address, valid] : picksOf(e, op))
    values[index] = loadVector("ld.shared", address, valid, values[index])[0];
  e.define(op, values);
}

void emit(Emitter &e, sched::CountOp op) {
  const Val first = e.isFirstReplica(e.layoutOf(op.getIndex()));
  for (const auto &[index, address, valid] : picksOf(e, op))
    e.b.ptx("red.shared.add.u32 [$], 1;", {address.base}, first & valid);
}

} // namespace kiln::codegen
