#include "dialect/tile/tile.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/DialectImplementation.h>

using namespace mlir;

namespace kiln::tile {
namespace {

using Operands = SmallVectorImpl<OpAsmParser::UnresolvedOperand>;

ParseResult parseSubscripts(OpAsmParser &parser, Operands &indices, SmallVectorImpl<Type> &types,
                            Operands &stops, DenseI64ArrayAttr &axesAttr) {
  SmallVector<int64_t> axes;
  auto parseOne = [&]() -> ParseResult {
    int64_t &axis = axes.emplace_back(-1);
    Type &type = types.emplace_back(parser.getBuilder().getI64Type());
    auto &index = indices.emplace_back();
    if (succeeded(parser.parseOptionalKeyword("span")))
      return failure(parser.parseInteger(axis) || parser.parseKeyword("from") ||
                     parser.parseOperand(index) || parser.parseKeyword("to") ||
                     parser.parseOperand(stops.emplace_back()));
    if (succeeded(parser.parseOptionalKeyword("gather")))
      return failure(parser.parseInteger(axis) || parser.parseKeyword("by") ||
                     parser.parseOperand(index) || parser.parseColonType(type));
    return parser.parseOperand(index);
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne))
    return failure();
  axesAttr = parser.getBuilder().getDenseI64ArrayAttr(axes);
  return success();
}

void printSubscripts(OpAsmPrinter &printer, Operation *op, OperandRange, TypeRange, OperandRange,
                     DenseI64ArrayAttr) {
  printer << "[";
  llvm::interleaveComma(cast<Access>(op).getSubscripts(), printer, [&](const Subscript &s) {
    if (s.isPoint())
      printer << s.index;
    else if (s.isSpan())
      printer << "span " << s.axis << " from " << s.index << " to " << s.stop;
    else
      printer << "gather " << s.axis << " by " << s.index << " : " << s.index.getType();
  });
  printer << "]";
}

/// Subscripts as the operands and attribute that hold them.
struct Flattened {
  explicit Flattened(ArrayRef<Subscript> subscripts) {
    for (const Subscript &subscript : subscripts) {
      indices.push_back(subscript.index);
      axes.push_back(subscript.axis);
      if (subscript.stop)
        stops.push_back(subscript.stop);
    }
  }
  SmallVector<Value> indices, stops;
  SmallVector<int64_t> axes;
};

} // namespace
} // namespace kiln::tile

#include "dialect/tile/dialect.cpp.inc"
#include "dialect/tile/enums.cpp.inc"
#include "dialect/tile/interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/tile/attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/tile/types.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/tile/ops.cpp.inc"

namespace kiln::tile {

void TileDialect::initialize() {
  addAttributes<FactsAttr>();
  addTypes<MemoryType>();
  addOperations<
#define GET_OP_LIST
#include "dialect/tile/ops.cpp.inc"
      >();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

ArrayRef<int64_t> shapeOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.getShape() : ArrayRef<int64_t>();
}

Type tileType(ArrayRef<int64_t> shape, Type element) {
  return shape.empty() ? element : RankedTensorType::get(shape, element);
}

OperandRange extentsOf(Value memory) { return memory.getDefiningOp()->getOperands(); }

FactsAttr factsOf(Value memory) {
  auto facts = memory.getDefiningOp()->getAttrOfType<FactsAttr>("facts");
  return facts ? facts : FactsAttr::get(memory.getContext(), -1, false, false, false);
}

SmallVector<Subscript> Access::getSubscripts() {
  SmallVector<Subscript> subscripts;
  OperandRange stops = getStops();
  auto stop = stops.begin();
  for (auto [index, axis] : llvm::zip(getIndices(), getAxes())) {
    const bool span = axis >= 0 && shapeOf(index).empty();
    subscripts.push_back({index, span ? *stop++ : Value(), axis});
  }
  return subscripts;
}

void LoadOp::build(OpBuilder &builder, OperationState &state, Type type, Value memory,
                   ArrayRef<Subscript> subscripts, Value mask, Value fill) {
  const Flattened flat(subscripts);
  build(builder, state, type, memory, flat.indices, flat.stops, flat.axes, mask, fill, nullptr);
}

void StoreOp::build(OpBuilder &builder, OperationState &state, Value value, Value memory,
                    ArrayRef<Subscript> subscripts, Value mask) {
  const Flattened flat(subscripts);
  build(builder, state, value, memory, flat.indices, flat.stops, flat.axes, mask);
}

void AtomicOp::build(OpBuilder &builder, OperationState &state, AtomicKind kind, Value value,
                     Value memory, ArrayRef<Subscript> subscripts, Value mask, Value expected,
                     bool acqRel) {
  const Flattened flat(subscripts);
  build(builder, state, value.getType(), kind, value, memory, flat.indices, flat.stops, flat.axes,
        mask, expected, acqRel);
}

void GridOp::build(OpBuilder &builder, OperationState &state, ValueRange counts) {
  state.addOperands(counts);
  Block &body = state.addRegion()->emplaceBlock();
  for (Value count : counts)
    body.addArgument(count.getType(), state.location);
}

ParseResult GridOp::parse(OpAsmParser &parser, OperationState &result) {
  const Type i64 = parser.getBuilder().getI64Type();
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<OpAsmParser::UnresolvedOperand> counts;
  if (parser.parseArgumentList(indices, AsmParser::Delimiter::Paren) || parser.parseKeyword("in") ||
      parser.parseOperandList(counts, AsmParser::Delimiter::Paren) ||
      parser.resolveOperands(counts, i64, result.operands) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes))
    return failure();
  for (OpAsmParser::Argument &index : indices)
    index.type = i64;
  return parser.parseRegion(*result.addRegion(), indices);
}

void GridOp::print(OpAsmPrinter &printer) {
  printer << " (" << getBody()->getArguments() << ") in (" << getCounts() << ")";
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer << " ";
  printer.printRegion(getBodyRegion(), /*printEntryBlockArgs=*/false);
}

} // namespace kiln::tile
