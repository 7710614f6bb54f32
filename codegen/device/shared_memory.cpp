// The ops on buffers.
#include "codegen/device/shared_tile.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// For each register of an index tile, the element that it picks and whether there is one.
SmallVector<std::pair<Address, Val>> picked(Emitter &e, Value buffer, Value index, int64_t axis) {
  const Layout layout = e.layoutOf(index);
  const ArrayRef<int64_t> shape = tile::shapeOf(index);
  const Vals first = llvm::map_to_vector(llvm::seq(std::ssize(shape)),
                                         [&](int64_t a) { return e.position(layout, a); });
  SmallVector<std::pair<Address, Val>> elements;
  for (auto [choice, real, offset] : llvm::zip(e[index], e.areElements(layout, shape),
                                               layout.offsets(Owner::Register, shape.size()))) {
    Vals position;
    for (auto [start, step] : llvm::zip(first, offset))
      position.push_back(start + step);
    position[axis] = e.b.resize(choice, e.b.i32);
    elements.emplace_back(Address{SharedTile(e, buffer).addressOf(position)},
                          real & below(choice, choice.like(sched::shapeOf(buffer)[axis])));
  }
  return elements;
}

} // namespace

void emit(Emitter &e, sched::AllocOp op) { e.define(op, e.shared + op.getOffsetAttr().getInt()); }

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
  const Val zero = e.b.constant(e.elementOf(op), 0);
  Vals values;
  for (const auto &[address, valid] :
       picked(e, op.getBuffer(), op.getIndex(), op.getAxisAttr().getInt()))
    values.append(loadVector("ld.shared", address, valid, zero));
  e.define(op, values);
}

void emit(Emitter &e, sched::CountOp op) {
  const Val first = e.isFirstReplica(e.layoutOf(op.getIndex()));
  for (const auto &[address, valid] :
       picked(e, op.getBuffer(), op.getIndex(), op.getAxisAttr().getInt()))
    e.b.ptx("red.shared.add.u32 [$], 1;", {address.base}, first & valid);
}

} // namespace kiln::codegen
