#include "dialect/sched/sched.h"

#include "dialect/tile/scalar.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

using namespace mlir;

namespace kiln::sched {
namespace {

constexpr StringLiteral cardMark = "sched.card";
constexpr StringLiteral tacticsMark = "sched.tactics", offersMark = "sched.offers";

Operation *kernelAt(Operation *op) {
  return isa<tile::KernelOp>(op) ? op : op->getParentOfType<tile::KernelOp>();
}

Tactics readTactics(Operation *kernel, StringRef mark) {
  Tactics tactics = 0;
  if (auto names = kernel->getAttrOfType<ArrayAttr>(mark))
    for (auto [bit, name] : llvm::enumerate(tacticNames))
      if (llvm::is_contained(names, StringAttr::get(kernel->getContext(), name)))
        tactics |= 1U << bit;
  return tactics;
}

void writeTactics(Operation *kernel, StringRef mark, Tactics tactics) {
  SmallVector<StringRef> names;
  for (auto [bit, name] : llvm::enumerate(tacticNames))
    if (tactics >> bit & 1)
      names.emplace_back(name);
  if (tactics)
    kernel->setAttr(mark, Builder(kernel).getStrArrayAttr(names));
}

/// Each mark's name, and that of the op that it goes on; then any other op that may have it.
constexpr std::array<std::pair<StringLiteral, StringLiteral>, 6> marks = {
    {{"sched.rounded", "arith.mulf"},
     {"sched.streamed", "tile.load"},
     {"sched.staggered", "tile.reduce"},
     {"sched.prefetched", "tile.load"},
     {"sched.contested", "tile.store"},
     {"sched.streamed", "tile.store"}}};

StringRef keyOf(Mark mark) { return marks[static_cast<size_t>(mark)].first; }

ParseResult parseSlot(OpAsmParser &parser, Type &channel, SmallVectorImpl<Type> &types) {
  SmallVector<BufferType> buffers;
  if (parser.parseCommaSeparatedList([&] { return parser.parseType(buffers.emplace_back()); }))
    return failure();
  channel = ChannelType::get(parser.getContext(), buffers);
  llvm::append_range(types, buffers);
  return failed(parser.parseOptionalKeyword("in")) ? success() : parser.parseType(channel);
}

void printSlot(OpAsmPrinter &printer, Operation *op, Type channel, TypeRange buffers) {
  printer << buffers;
  if (slotTypeOf(op) != channel)
    printer << " in " << channel;
}

ParseResult parseTokens(OpAsmParser &parser, SmallVectorImpl<Type> &tokens,
                        SmallVectorImpl<Type> &tiles) {
  if (parser.parseOptionalColonTypeList(tokens))
    return failure();
  llvm::append_range(tiles, llvm::map_range(tokens, tileOf));
  return success();
}

void printTokens(OpAsmPrinter &printer, Operation *, TypeRange operands, TypeRange) {
  if (!operands.empty())
    printer << ": " << operands;
}

struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &out) const override {
    if (!isa<BufferType>(type))
      return AliasResult::NoAlias;
    out << "buffer";
    return AliasResult::FinalAlias;
  }
};

} // namespace
} // namespace kiln::sched

#include "dialect/sched/dialect.cpp.inc"
#include "dialect/sched/enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/sched/types.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/sched/ops.cpp.inc"

namespace kiln::sched {

void SchedDialect::initialize() {
  addTypes<BufferType, ChannelType, MapType, TokenType>();
  addInterfaces<Aliases>();
  addOperations<
#define GET_OP_LIST
#include "dialect/sched/ops.cpp.inc"
      >();
}

LogicalResult SchedDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() == cardMark) {
    auto name = dyn_cast<StringAttr>(attribute.getValue());
    return name && cardNamed(name.getValue()) ? success()
                                              : op->emitOpError("names no card that Kiln knows");
  }
  if (attribute.getName() == tacticsMark || attribute.getName() == offersMark) {
    auto names = dyn_cast<ArrayAttr>(attribute.getValue());
    return names &&
                   std::cmp_equal(std::popcount(readTactics(op, attribute.getName())), names.size())
               ? success()
               : op->emitOpError()
                     << "needs a list of these: " << llvm::join(ArrayRef(tacticNames), ", ");
  }
  if (llvm::any_of(marks, [&](auto known) {
        return known.first == attribute.getName() && known.second == op->getName().getStringRef();
      }))
    return success();
  return op->emitOpError() << "cannot be marked " << attribute.getName();
}

const Card &cardAt(Operation *op) {
  auto name = kernelAt(op)->getAttrOfType<StringAttr>(cardMark);
  return name ? *cardNamed(name.getValue()) : cardOf(defaultTarget);
}

void setCard(tile::KernelOp kernel, const Card &card) {
  kernel->setAttr(cardMark, StringAttr::get(kernel.getContext(), card.name));
}

bool offer(Operation *op, Tactic tactic) {
  op = kernelAt(op);
  writeTactics(op, offersMark, readTactics(op, offersMark) | only(tactic));
  return readTactics(op, tacticsMark) & only(tactic);
}

void setTactics(tile::KernelOp kernel, Tactics tactics) {
  writeTactics(kernel, tacticsMark, tactics);
}

Tactics offersOf(tile::KernelOp kernel) { return readTactics(kernel, offersMark); }

bool hasMark(Operation *op, Mark mark) { return op->hasAttr(keyOf(mark)); }

void setMark(Operation *op, Mark mark) {
  op->setAttr(keyOf(mark), mlir::UnitAttr::get(op->getContext()));
}

bool BufferType::fitsPanels(int64_t rows, int64_t swizzle) {
  return rows % 8 == 0 || (rows < 8 && swizzle == 128);
}

BufferType BufferType::holding(ArrayRef<int64_t> shape, Type element, int64_t inner,
                               int64_t maxSwizzle) {
  MLIRContext *context = element.getContext();
  const auto tile = RankedTensorType::get(shape, element);
  const int64_t rowBytes = shape[inner] * bytesOf(tile::dtypeOf(element));
  const int64_t swizzle = std::gcd(rowBytes, maxSwizzle);
  const bool panels = swizzle >= 16 && fitsPanels(tile.getNumElements() / shape[inner], swizzle);
  return get(context, tile, layout::SharedAttr::get(context, inner, panels ? swizzle : 0));
}

int64_t BufferType::getElementBytes() const { return bytesOf(tile::dtypeOf(getTile())); }

int64_t BufferType::getPanelWidth() const {
  return getSwizzle() ? getSwizzle() / getElementBytes() : getShape()[getInner()];
}

int64_t BufferType::getOffset(ArrayRef<int64_t> position) const {
  int64_t row = 0;
  for (int64_t axis = 0; axis < std::ssize(position); ++axis)
    if (axis != getInner())
      row = row * getShape()[axis] + position[axis];
  const int64_t width = getPanelWidth(), column = position[getInner()];
  const int64_t panel = getSwizzle() ? llvm::divideFloorSigned(column, width) : 0;
  return ((panel * getRows() + row) * width + column - panel * width) * getElementBytes();
}

ChannelType slotTypeOf(Operation *op) {
  return ChannelType::get(op->getContext(),
                          llvm::map_to_vector(op->getResultTypes(), llvm::CastTo<BufferType>));
}

int64_t ChannelType::getOffset(size_t buffer) const {
  uint64_t offset = 0;
  for (const BufferType type : getBuffers().take_front(buffer))
    offset += llvm::alignTo(type.getBytes(), 1024);
  return static_cast<int64_t>(offset);
}

RankedTensorType DotOp::getTile() { return cast<RankedTensorType>(tileOf(getType())); }

int64_t DotOp::countTerms() {
  return getTerms() ? static_cast<int64_t>(getTerms())
                    : shapeOf(getLhs())[1] * (getMetadata() ? 2 : 1);
}

int64_t CombineOp::getWords() {
  return layout::layoutOf(getSource()).count(layout::Owner::Register) *
         (getElementTypeOrSelf(getType()).getIntOrFloatBitWidth() > 32 ? 2 : 1);
}

int64_t CombineOp::getBytesOfVector() {
  int64_t lanes = 1, warps = 1;
  const layout::Layout spread = layout::layoutOf(getSource());
  for (const layout::Digit &digit : spread.digits())
    if (digit.owner != layout::Owner::Register && digit.axis != layout::noAxis)
      (digit.owner == layout::Owner::Lane ? lanes : warps) *= digit.size;
  int64_t parts = 1;
  for (int64_t blocks = 1; blocks <= cardAt(*this).clusterBlocks; ++blocks)
    parts = std::max(parts, (blocks - (getReceivers() != Receivers::All)) *
                                (getReceivers() == Receivers::Scattered
                                     ? llvm::divideCeilSigned(warps, blocks)
                                     : warps));
  return parts * lanes * getVectorWords() * 4;
}

void WaitOp::build(OpBuilder &builder, OperationState &state, int64_t pending, ValueRange dots) {
  build(builder, state, llvm::map_to_vector(dots.getTypes(), tileOf), pending, dots);
}

void DotOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (isa<BufferType>(getLhs().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getLhsMutable());
  effects.emplace_back(MemoryEffects::Read::get(), &getRhsMutable());
  // Waits count the dots in flight, so none may be dropped or merged.
  if (getUnit() == Unit::Wgmma)
    effects.emplace_back(MemoryEffects::Write::get());
}

int64_t warpsAt(Operation *op) {
  while (!isa<RoleOp, LaunchOp, tile::GridOp>(op))
    op = op->getParentOp();
  return op->getAttrOfType<IntegerAttr>("warps").getInt();
}

Value underlying(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewOp>())
    buffer = view.getSource();
  return buffer;
}

Type tileOf(Type type) {
  return TypeSwitch<Type, Type>(type)
      .Case<BufferType, TokenType>([](auto holder) { return holder.getTile(); })
      .Default(type);
}

ArrayRef<int64_t> shapeOf(Value value) { return tile::shapeOf(tileOf(value.getType())); }

layout::Layout tileLayout(Value value) {
  auto token = dyn_cast<TokenType>(value.getType());
  return token ? cast<layout::RegistersAttr>(token.getTile().getEncoding()).getLayout()
               : layout::layoutOf(value);
}

} // namespace kiln::sched
