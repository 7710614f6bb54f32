#include "dialect/layout/attributes.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>

using namespace mlir;

#include "dialect/layout/dialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/layout/attributes.cpp.inc"

namespace kiln::layout {
namespace {

constexpr std::array<std::pair<Owner, StringLiteral>, 3> owners = {
    {{Owner::Register, "register"}, {Owner::Lane, "lane"}, {Owner::Warp, "warp"}}};

/// Keeps the products of digits far from overflow.
constexpr int64_t maxPositions = int64_t{1} << 30;

struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &out) const override {
    if (!isa<RegistersAttr>(attribute))
      return AliasResult::NoAlias;
    out << "layout";
    return AliasResult::FinalAlias;
  }
};

} // namespace

void LayoutDialect::initialize() {
  addAttributes<RegistersAttr, SharedAttr>();
  addInterfaces<Aliases>();
}

Attribute RegistersAttr::parse(AsmParser &parser, Type) {
  SmallVector<Digit> digits;
  int64_t positions = 1;
  auto parseDigit = [&](Owner owner) -> ParseResult {
    Digit &digit = digits.emplace_back(Digit{owner});
    if (parser.parseInteger(digit.size) ||
        (succeeded(parser.parseOptionalKeyword("on")) &&
         (parser.parseInteger(digit.axis) || parser.parseKeyword("by") ||
          parser.parseInteger(digit.stride))))
      return failure();
    if (digit.size < 1 || digit.size > maxPositions / positions)
      return parser.emitError(parser.getNameLoc()) << "a digit cannot have size " << digit.size;
    positions *= digit.size;
    return success();
  };
  if (parser.parseLess())
    return {};
  for (const auto &[owner, name] : owners)
    if ((owner != Owner::Register && parser.parseComma()) || parser.parseKeyword(name) ||
        parser.parseEqual() || parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
          return parseDigit(owner);
        }))
      return {};
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), Layout(digits));
}

void RegistersAttr::print(AsmPrinter &printer) const {
  printer << "<";
  llvm::interleaveComma(owners, printer, [&](const auto &owner) {
    printer << owner.second << " = [";
    llvm::interleaveComma(getLayout().digits(owner.first), printer, [&](const Digit &digit) {
      printer << digit.size;
      if (digit.axis != noAxis)
        printer << " on " << digit.axis << " by " << digit.stride;
    });
    printer << "]";
  });
  printer << ">";
}

LogicalResult RegistersAttr::verifyEncoding(ArrayRef<int64_t> shape, Type,
                                            function_ref<InFlightDiagnostic()> emitError) const {
  const Layout layout = getLayout();
  if (layout.count(Owner::Lane) != warpSize)
    return emitError() << "a layout needs 32 lanes, but has " << layout.count(Owner::Lane);
  for (const Digit &digit : layout.digits())
    if (digit.axis < noAxis || digit.axis >= std::ssize(shape))
      return emitError() << "a digit is on axis " << digit.axis << " of " << shape.size();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    int64_t covered = 1;
    for (const Digit &digit : layout.along(axis)) {
      if (digit.stride != covered)
        return emitError() << "the next digit of axis " << axis << " needs stride " << covered
                           << ", but has " << digit.stride;
      covered *= digit.size;
    }
    if (covered < shape[axis])
      return emitError() << "the digits of axis " << axis << " cover " << covered << " of "
                         << shape[axis] << " elements";
  }
  return success();
}

Layout layoutOf(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? cast<RegistersAttr>(tensor.getEncoding()).getLayout() : Layout::replicated(1);
}

Type withLayout(Type type, const Layout &layout) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.cloneWithEncoding(RegistersAttr::get(type.getContext(), layout)) : type;
}

} // namespace kiln::layout
