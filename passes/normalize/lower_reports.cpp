// Turns failed asserts and prints into ordinary accesses to the report buffer, whose format
// runtime/base/variant.h gives. Bounded accesses then see to it that a full buffer is not overrun.
//
//   tile.fail "why"     ->   tile.atomic max %code, %report[%c0]
//   tile.print ... %x   ->   %at = tile.atomic add %length, %report[%c1]
//                            tile.store %code, %report[%at + 2]
//                            tile.store bits(%x), %report[span from %at + 3]
#include "dialect/tile/scalar.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"
#include "runtime/base/variant.h"

using namespace mlir;

namespace kiln::passes {
namespace {

ArrayAttr messageOf(Operation *op) {
  Builder builder(op->getContext());
  auto print = dyn_cast<tile::PrintOp>(op);
  if (!print)
    return builder.getArrayAttr({LocationAttr(op->getLoc()),
                                 builder.getArrayAttr({cast<tile::FailOp>(op).getMessageAttr()}),
                                 builder.getArrayAttr({})});
  SmallVector<Type> types;
  for (auto [value, isUnsigned] : llvm::zip(print.getValues(), print.getIsUnsigned()))
    types.push_back(
        withElement(value.getType(), tile::storageTypeOf(tile::dtypeOf(value.getType(), isUnsigned),
                                                         op->getContext())));
  return builder.getArrayAttr(
      {LocationAttr(op->getLoc()), print.getText(), builder.getTypeArrayAttr(types)});
}

void lowerPrint(tile::PrintOp print, Writer &writer, sched::ReportOp report, Value code) {
  auto sizeOf = [](Value value) { return ShapedType::getNumElements(tile::shapeOf(value)); };
  int64_t length = 1;
  for (const Value value : print.getValues())
    length += sizeOf(value);
  const Value claimed =
      writer.make<tile::AtomicOp>(tile::AtomicKind::Add, writer.index(length), report.getBuffer(),
                                  tile::Subscript{writer.index(1)});
  int64_t offset = 2;
  for (Value value :
       llvm::concat<const Value>(ArrayRef(code), llvm::to_vector(print.getValues()))) {
    tile::Subscript place{writer.make<arith::AddIOp>(claimed, writer.index(offset))};
    offset += sizeOf(value);
    if (!tile::shapeOf(value).empty()) {
      place = {place.index, report.getWords(), 0};
      value = writer.createOrFold<tile::ReshapeOp>(
          tile::tileType(sizeOf(value), getElementTypeOrSelf(value)), value);
    }
    writer.make<tile::StoreOp>(writer.bits(value, 64), report.getBuffer(), place);
  }
}

} // namespace

#define GEN_PASS_DEF_LOWERREPORTS
#include "passes/passes.h.inc"

struct LowerReports : impl::LowerReportsBase<LowerReports> {
  LogicalResult run(KernelOp kernel) override {
    SmallVector<Operation *> ops;
    SmallVector<Attribute> messages;
    kernel.walk([&](Operation *op) {
      if (isa<tile::FailOp, tile::PrintOp>(op)) {
        ops.push_back(op);
        messages.push_back(messageOf(op));
      }
    });
    if (ops.empty())
      return success();

    Writer host(&kernel.getBody()->front());
    auto report = host.make<sched::ReportOp>(
        tile::MemoryType::get(kernel.getContext(), 1, host.getIntegerType(64, /*isSigned=*/false)),
        host.getI64Type(), host.index(reportWords), host.getArrayAttr(messages),
        llvm::any_of(ops, llvm::IsaPred<tile::PrintOp>));
    for (auto [number, op] : llvm::enumerate(ops)) {
      Writer writer(op);
      const Value code =
          writer.make<arith::AddIOp>(report.getFirst(), writer.index(static_cast<int64_t>(number)));
      if (auto print = dyn_cast<tile::PrintOp>(op))
        lowerPrint(print, writer, report, code);
      else
        writer.make<tile::AtomicOp>(tile::AtomicKind::Max, code, report.getBuffer(),
                                    tile::Subscript{writer.index(0)});
      op->erase();
    }
    return success();
  }
};

} // namespace kiln::passes
