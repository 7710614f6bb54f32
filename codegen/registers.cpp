// Ops that each thread does on its own registers. Broadcasts, permutations and reshapes only
// rename them.
#include "codegen/arithmetic.h"
#include "codegen/emitter.h"
#include "dialect/tile/scalar.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

void fill(Emitter &e, Value tile, Val value) {
  e.define(tile, Vals(e.layoutOf(tile).count(Owner::Register), value));
}

/// Defines an op's result from its source's registers, given where each element comes from.
void rename(Emitter &e, Operation *op, function_ref<Point(const Point &)> sourceOf) {
  const Value result = op->getResult(0);
  const Layout from = e.layoutOf(op->getOperand(0));
  const Vals source = e[op->getOperand(0)];
  e.define(result,
           llvm::map_to_vector(
               e.layoutOf(result).offsets(Owner::Register, tile::shapeOf(result).size()),
               [&](const Point &offset) { return source[from.registerAt(sourceOf(offset))]; }));
}

/// An operation on each of many lists of operands. Some are quicker on all at once.
Vals compute(Arithmetic op, ArrayRef<Vals> operands, Target target) {
  const Vals firsts = llvm::map_to_vector(operands, [](const Vals &at) { return at[0]; });
  if (op.op == Opcode::Cast)
    return emitCasts(firsts, op.type, op.result, target);
  if (op.op == Opcode::Tanh && op.type == DType::F32)
    return emitTanh(firsts);
  return llvm::map_to_vector(operands,
                             [&](const Vals &at) { return emitArithmetic(op, at, target); });
}

} // namespace

void emitElementwise(Emitter &e, Operation *op, Arithmetic arithmetic) {
  // Broadcasting repeats registers, and each distinct combination of them is computed once.
  const SmallVector<Vals> operands =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return e[v]; });
  DenseMap<std::tuple<Value, Value, Value>, size_t> numbers;
  SmallVector<Vals> distinct;
  SmallVector<size_t> numberOf;
  for (const size_t r : llvm::seq(operands.back().size())) {
    const Vals at =
        llvm::map_to_vector(operands, [&](const Vals &all) { return all[r % all.size()]; });
    const auto [found, fresh] = numbers.try_emplace(
        {at.front().value, at[at.size() / 2].value, at.back().value}, distinct.size());
    if (fresh)
      distinct.push_back(at);
    numberOf.push_back(found->second);
  }

  const Vals results = compute(arithmetic, distinct, e.target);
  e.define(op->getResult(0),
           llvm::map_to_vector(numberOf, [&](size_t number) { return results[number]; }));
}

void emit(Emitter &e, arith::ConstantOp op) {
  fill(e, op, e.b.constant(e.elementOf(op), tile::bitsOf(op.getValue())));
}

void emit(Emitter &e, sched::UndefinedOp op) { fill(e, op, e.b.undefined(e.elementOf(op))); }

void emit(Emitter &e, tile::IotaOp op) {
  const Layout layout = e.layoutOf(op);
  const Val first = e.position(layout, 0);
  e.define(op, llvm::map_to_vector(layout.offsets(Owner::Register, 1), [&](const Point &offset) {
             return e.b.resize(first + offset[0], e.b.i64);
           }));
}

void emit(Emitter &e, tile::BroadcastOp op) {
  rename(e, op, [&](const Point &offset) {
    return llvm::map_to_vector<4>(op.getAxes(), [&](int64_t axis) { return offset[axis]; });
  });
}

void emit(Emitter &e, tile::PermuteOp op) {
  rename(e, op, [&](const Point &offset) {
    Point source(offset.size());
    for (auto [index, axis] : llvm::zip(offset, op.getOrder()))
      source[axis] = index;
    return source;
  });
}

void emit(Emitter &e, tile::ReshapeOp op) {
  const SmallVector<int64_t> from = computeStrides(tile::shapeOf(op.getSource()));
  const SmallVector<int64_t> to = computeStrides(tile::shapeOf(op));
  rename(e, op,
         [&](const Point &offset) { return Point(delinearize(linearize(offset, to), from)); });
}

} // namespace kiln::codegen
