#include "driver/explain/known.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"

#include <llvm/ADT/TypeSwitch.h>

#include <numeric>

using namespace mlir;
using kiln::interpreter::Shape;
using kiln::interpreter::Tile;

namespace kiln::explain {

Known::Known(tile::KernelOp kernel, const Card &card, const Values &given)
    : card(card), given(given) {
  const DenseSet<Value> written = passes::writtenIn(kernel);
  for (tile::TensorOp tensor : kernel.getOps<tile::TensorOp>())
    if (const auto found = given.tensors.find(std::string_view(tensor.getName()));
        found != given.tensors.end() && !written.contains(tensor))
      inputs[tensor].view = found->second;
}

const Tile *Known::find(Value value) const {
  const auto found = tiles.find(value);
  return found == tiles.end() ? nullptr : &found->second;
}

std::optional<int64_t> Known::integer(Value value) const {
  const Tile *tile = find(value);
  return tile ? std::optional(tile->integer()) : std::nullopt;
}

void Known::assign(Value scalar, Bits bits) {
  tiles.try_emplace(scalar, Shape()).first->second.scalar() = bits;
}

void Known::assign(ValueRange targets, ValueRange sources) {
  SmallVector<std::pair<Value, Tile>, 2> copies;
  for (auto [target, source] : llvm::zip(targets, sources))
    if (const Tile *tile = find(source))
      copies.emplace_back(target, *tile);
  forget(targets);
  for (auto &[target, tile] : copies)
    tiles.try_emplace(target, std::move(tile));
}

void Known::forget(ValueRange values) {
  for (const Value value : values)
    tiles.erase(value);
}

bool Known::evaluate(Operation *op) {
  const auto isKnown = [&](Value operand) { return find(operand) || inputs.contains(operand); };
  if (op->getNumResults() == 1 && llvm::all_of(op->getOperands(), isKnown)) {
    const Value result = op->getResult(0);
    if (compute(op, tiles.try_emplace(result, tile::shapeOf(result).vec()).first->second))
      return true;
  }
  forget(op->getResults());
  return false;
}

bool Known::compute(Operation *op, Tile &result) {
  const auto operand = [&](unsigned number) -> const Tile & {
    return *find(op->getOperand(std::min(number, op->getNumOperands() - 1)));
  };
  if (const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op)) {
    if (arithmetic->op == Opcode::Select && operand(0).shape.empty())
      result.elements = operand(operand(0).integer() ? 1 : 2).elements;
    else
      evaluateEach(*arithmetic, operand(0).elements.data(), operand(1).elements.data(),
                   operand(2).elements.data(), result.elements);
    return true;
  }
  bool computed = true;
  TypeSwitch<Operation *>(op)
      .Case([&](arith::ConstantOp op) {
        auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
        if (computed = !dense || dense.isSplat(); computed)
          llvm::fill(result.elements, tile::bitsOf(op.getValue()));
      })
      .Case<tile::SizeOp, tile::ScalarOp>([&](auto op) {
        const auto found = given.integers.find(std::string_view(op.getName()));
        const auto type = dyn_cast<IntegerType>(op.getType());
        if (computed = type && found != given.integers.end(); computed)
          result.scalar() = found->second & llvm::maskTrailingOnes<Bits>(type.getWidth());
      })
      .Case([&](tile::SmCountOp) { result.scalar() = card.multiprocessors; })
      .Case([&](tile::LoadOp op) { computed = load(op, result); })
      .Case([&](tile::IotaOp) { std::iota(result.elements.begin(), result.elements.end(), 0); })
      .Case([&](tile::ReshapeOp) { result.elements = operand(0).elements; })
      .Case([&](tile::BroadcastOp op) {
        const Shape &from = operand(0).shape;
        Shape strides(result.shape.size());
        for (auto [axis, extent, stride] :
             llvm::zip(op.getAxes(), from, interpreter::rowMajorStrides(from)))
          strides[axis] = extent == 1 ? 0 : stride;
        pick(operand(0), interpreter::positionsOf(result.shape, strides), result);
      })
      .Case([&](tile::ReduceOp op) {
        const Arithmetic how = tile::arithmeticOf(op.getCombiner(), op.getType());
        reduce(how.op, how.type, operand(0), op.getAxis(), result);
      })
      .Case([&](tile::ScanOp op) {
        scan(tile::dtypeOf(op.getType()), operand(0), op.getAxis(), result);
      })
      .Case([&](tile::TakeOp op) { take(operand(0), operand(1), op.getAxis(), result); })
      .Default([&](Operation *) { computed = false; });
  return computed;
}

bool Known::load(tile::LoadOp op, Tile &result) {
  const auto input = inputs.find(op.getMemory());
  if (input == inputs.end())
    return false;
  interpreter::Access access{&input->second, {}, find(op.getMask())};
  for (const tile::Subscript &subscript : tile::Access(op).getSubscripts()) {
    const Tile *index = find(subscript.index);
    Shape strides(result.shape.size());
    if (subscript.isSpan())
      strides[subscript.axis] = 1;
    else if (subscript.isGather())
      llvm::copy(interpreter::rowMajorStrides(index->shape), strides.begin() + subscript.axis);
    access.subscripts.push_back(
        {index, find(subscript.stop), interpreter::positionsOf(result.shape, strides)});
  }
  memory.load(access, integer(op.getFill()).value_or(0), result);
  return true;
}

} // namespace kiln::explain
