// The rules of each `sched` op that TableGen's constraints do not express.
#include "dialect/sched/layout_rules.h"
#include "dialect/sched/sched.h"
#include "dialect/tile/scalar.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::sched {
namespace {

bool isPanelWidth(int64_t bytes) { return llvm::is_contained({16, 32, 64, 128}, bytes); }

bool hasLayout(Value tile) {
  return isa_and_present<RegistersAttr>(
      cast<RankedTensorType>(tileOf(tile.getType())).getEncoding());
}

/// Checks that a tile and a buffer have the same axes and element type.
LogicalResult verifyFits(Operation *op, Value value, BufferType buffer, size_t offsets) {
  const size_t rank = std::max<size_t>(1, shapeOf(value).size());
  if (rank != buffer.getShape().size() || offsets != rank ||
      getElementTypeOrSelf(value) != buffer.getTile().getElementType())
    return op->emitOpError() << "cannot pair " << value.getType() << " with " << buffer.getTile()
                             << " through " << offsets << " offsets";
  return success();
}

LogicalResult verifyIndexed(Operation *op, BufferType buffer, Value index, uint64_t axis,
                            std::optional<ArrayRef<int64_t>> offsets) {
  if (offsets) {
    const size_t rank = buffer.getShape().size();
    if (offsets->size() == rank && axis < rank && (rank == 1 || rank == shapeOf(index).size()))
      return success();
    return op->emitOpError() << "cannot index " << buffer.getTile() << " by " << index.getType()
                             << " through " << offsets->size() << " offsets";
  }
  SmallVector<int64_t> shape(shapeOf(index));
  if (axis < shape.size() && shape.size() == buffer.getShape().size())
    shape[axis] = buffer.getShape()[axis];
  if (axis >= shape.size() || shape != buffer.getShape())
    return op->emitOpError() << "cannot index " << buffer.getTile() << " along axis " << axis
                             << " by " << index.getType();
  return success();
}

bool isSkewed(Value channel) {
  auto op = channel.getDefiningOp<ChannelOp>();
  return op && op.getSkewed();
}

/// Until a launch is split into roles, one sequence of ops holds both ends of a channel.
LogicalResult verifyEnd(Operation *op, Value channel, std::optional<bool> single) {
  auto role = op->getParentOfType<RoleOp>();
  if ((role && single && role.getSingle() != *single) || !channel.getDefiningOp<ChannelOp>())
    return op->emitOpError() << "needs a sched.channel"
                             << (single ? ", and belongs in a role that is " : "")
                             << (single == false ? "not " : "") << (single ? "single" : "");
  return success();
}

LogicalResult verifySlot(Operation *op, std::optional<bool> single) {
  const auto channel = cast<ChannelType>(op->getOperand(0).getType());
  if (const ChannelType slot = slotTypeOf(op);
      slot != channel && (isSkewed(op->getOperand(0)) || !op->getNumResults() ||
                          slot.getSlotBytes() > channel.getSlotBytes()))
    return op->emitOpError(
        "must give the buffers of its channel, or for TMA others that fit a slot");
  return verifyEnd(op, op->getOperand(0), single);
}

/// For what the runtime answers as it makes a launch.
LogicalResult verifyAnswer(Operation *op) {
  auto isOnDevice = [](Operation *any) { return any->getParentOfType<LaunchOp>() != nullptr; };
  if (isOnDevice(op) || !llvm::all_of(op->getUsers(), isOnDevice))
    return op->emitOpError("is host code, which only launches may use");
  return success();
}

/// Checks that the boxes of a map tile a buffer.
LogicalResult verifyTransfer(Operation *op, Value map, size_t corner, BufferType buffer) {
  auto source = map.getDefiningOp<TensorMapOp>();
  if (!source)
    return op->emitOpError("needs its map straight from a sched.tensor_map");
  const tile::MemoryType memory = source.getMemory().getType();
  if (static_cast<int64_t>(corner) != memory.getRank())
    return op->emitOpError() << "has " << corner << " coordinates for rank " << memory.getRank();
  if (buffer.getElementBytes() != bytesOf(tile::dtypeOf(memory)) ||
      buffer.getSwizzle() != static_cast<int64_t>(source.getSwizzle()) ||
      buffer.getRows() % source.getRows() != 0)
    return op->emitOpError() << "cannot fill " << buffer << " with boxes of " << source.getRows()
                             << " rows by " << source.getSwizzle() << " bytes of "
                             << memory.getElement();
  return success();
}

LogicalResult verifyMetadata(DotOp dot) {
  const BufferType rhs = dot.getRhs().getType();
  const RankedTensorType type = dot.getMetadata().getType();
  const int64_t terms = rhs.getShape()[0];
  if (dot.getUnit() == Unit::Fma || !isa<BufferType>(dot.getLhs().getType()) ||
      rhs.getElementBytes() != 2 || terms % 32 != 0 || !type.getElementType().isInteger(8) ||
      type.getShape() != ArrayRef({productShape(dot)[0], terms / 8}))
    return dot.emitOpError()
           << "takes metadata only for the tensor cores on 16-bit buffers, in steps of 32 terms, "
           << "and a byte for each 8; but got " << type;
  return success();
}

LogicalResult verifyWgmma(DotOp dot) {
  const BufferType rhs = dot.getRhs().getType();
  auto lhs = dyn_cast<BufferType>(dot.getLhs().getType());
  const int64_t bytes = rhs.getElementBytes();
  const bool alongSum = (!lhs || lhs.getInner() == 1) && rhs.getInner() == 0;
  if ((bytes != 2 && !alongSum) || dot.countTerms() * bytes % 32 != 0 || !rhs.getSwizzle() ||
      (lhs && !lhs.getSwizzle()))
    return dot.emitOpError() << "needs swizzled operands in steps of 32 bytes, of 16 bits or else "
                             << "contiguous along the sum, but got " << dot.getLhs().getType()
                             << " and " << rhs;
  if (!hasLayout(dot))
    return success();
  const Layout layout = productLayout(dot);
  if (layout.count(Owner::Warp, 0) % warpgroupWarps != 0 || layout.isPadded(productShape(dot)))
    return dot.emitOpError() << "needs whole warpgroups along the rows and no padding, but got "
                             << dot.getType();
  if (productShape(dot)[1] != rhs.getShape()[1] &&
      (layout.count(Owner::Warp, 1) > 1 ||
       dot.getFirstColumn() % (rhs.getInner() == 1 ? rhs.getPanelWidth() : 8) != 0))
    return dot.emitOpError("takes only some columns where those are whole panels or groups of 8, "
                           "and all warpgroups share them");
  return success();
}

/// Checks that the bytes which an op has been given lie within those of its launch.
LogicalResult verifyPlace(Operation *op, IntegerAttr offset, int64_t bytes, int64_t alignment) {
  const IntegerAttr total = op->getParentOfType<LaunchOp>().getSharedBytesAttr();
  if (!offset || !total)
    return success();
  if (offset.getInt() < 0 || offset.getInt() % alignment != 0 || total.getInt() < bytes ||
      offset.getInt() > total.getInt() - bytes)
    return op->emitOpError() << "needs " << bytes << " bytes at a multiple of " << alignment
                             << " within the launch's " << total.getInt() << ", but is at "
                             << offset.getInt() << "; remove shared_bytes to have them placed anew";
  return success();
}

LogicalResult verifyPlaces(Operation *op) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    return verifyPlace(op, alloc.getOffsetAttr(), alloc.getType().getBytes(),
                       alloc.getType().getAlignment());
  if (isa<SuspendOp, ResumeOp>(op)) {
    auto suits = [](Type type) {
      auto memory = dyn_cast<tile::MemoryType>(type);
      return memory ? memory.getRank() == 2
                    : isa<RankedTensorType>(type) &&
                          getElementTypeOrSelf(type).getIntOrFloatBitWidth() == 32;
    };
    if (!llvm::all_of(op->getOperandTypes(), suits) || !llvm::all_of(op->getResultTypes(), suits))
      return op->emitOpError("needs tiles of 32-bit elements, and tensors of two axes");
  }
  constexpr int64_t barrierBytes = 8;
  if (auto combine = dyn_cast<CombineOp>(op)) {
    if (!op->getParentOfType<LaunchOp>().getTogether())
      return op->emitOpError("needs a launch whose blocks work together");
    const int64_t least = combine.getBytesOfVector(), bytes = combine.getBytes().value_or(least);
    if (bytes < least)
      return op->emitOpError() << "needs at least " << least << " bytes";
    return failure(failed(verifyPlace(op, combine.getOffsetAttr(), bytes, 16)) ||
                   failed(verifyPlace(op, combine.getBarrierAttr(), barrierBytes, barrierBytes)));
  }
  auto channel = dyn_cast<ChannelOp>(op);
  if (!channel)
    return success();
  const int64_t stages = channel.getStagesAttr().getInt();
  int64_t alignment = 1;
  for (const BufferType buffer : channel.getType().getBuffers())
    alignment = std::max(alignment, buffer.getAlignment());
  return failure(
      failed(verifyPlace(op, channel.getOffsetAttr(), stages * channel.getType().getSlotBytes(),
                         alignment)) ||
      failed(verifyPlace(op, channel.getBarriersAttr(), 2 * stages * barrierBytes, barrierBytes)));
}

} // namespace

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType tile, SharedAttr layout) {
  const int64_t inner = layout.getInner(), swizzle = layout.getSwizzle();
  if (!tile.hasStaticShape() || inner < 0 || inner >= tile.getRank() || !tile.getNumElements())
    return emitError() << tile << " has no axis " << inner << " to keep contiguous";
  const int64_t width = tile.getDimSize(inner);
  if (swizzle && (!isPanelWidth(swizzle) || width * bytesOf(tile::dtypeOf(tile)) % swizzle != 0 ||
                  !fitsPanels(tile.getNumElements() / width, swizzle)))
    return emitError() << tile << " does not divide into panels of 8 rows by " << swizzle
                       << " bytes";
  return success();
}

LogicalResult LaunchOp::verifyRegions() {
  constexpr uint64_t mostBlocks = 32;
  if (getResident() > mostBlocks)
    return emitOpError() << "plans for " << getResident() << " blocks, but a multiprocessor holds "
                         << mostBlocks;
  uint64_t warps = 0;
  for (Operation &op : *getBody()) {
    if (auto role = dyn_cast<RoleOp>(op))
      warps += role.getWarps() * (warps ? 1 : getTeams());
    else if (warps)
      return op.emitOpError("follows a role, but roles end a launch");
  }
  if (warps && warps != getWarps())
    return emitOpError() << "has " << getWarps() << " warps, but its roles take " << warps;
  return failure(getBody()
                     ->walk([](Operation *op) {
                       return WalkResult(
                           failure(failed(verifyLayouts(op)) || failed(verifyPlaces(op))));
                     })
                     .wasInterrupted());
}

LogicalResult RoleOp::verify() {
  const std::optional<uint64_t> registers = getRegisters();
  if (registers &&
      (getWarps() % warpgroupWarps || *registers % 8 || *registers < 24 || *registers > 256))
    return emitOpError() << "needs whole warpgroups and a multiple of 8 from 24 to 256 to set its "
                         << "registers, but has " << getWarps() << " warps and " << *registers;
  return success();
}

LogicalResult ProgramOp::verify() {
  const size_t rank = getCounts().size();
  if (getIndices().size() != rank || getClusterAxis().value_or(0) >= rank ||
      (getBand() && rank < 2))
    return emitOpError() << "has results or attributes that do not suit " << rank << " axes";
  return success();
}

LogicalResult ReportOp::verify() {
  for (const Attribute attribute : getMessages()) {
    auto message = dyn_cast<ArrayAttr>(attribute);
    const bool triple = message && message.size() == 3 && isa<LocationAttr>(message[0]);
    auto text = triple ? dyn_cast<ArrayAttr>(message[1]) : ArrayAttr();
    auto types = triple ? dyn_cast<ArrayAttr>(message[2]) : ArrayAttr();
    if (!text || !types || text.size() != types.size() + 1 ||
        !llvm::all_of(text, llvm::IsaPred<StringAttr>) ||
        !llvm::all_of(types, llvm::IsaPred<TypeAttr>))
      return emitOpError() << "needs a location, text and types, but got " << attribute;
  }
  return success();
}

LogicalResult ViewOp::verify() {
  const BufferType from = getSource().getType(), to = getType();
  if (from.getBytes() != to.getBytes() || from.getAlignment() < to.getAlignment())
    return emitOpError() << "cannot see " << from << " as " << to;
  return success();
}

LogicalResult WriteOp::verify() {
  return verifyFits(*this, getValue(), getBuffer().getType(), getOffsets().size());
}

LogicalResult ReadOp::verify() {
  if (getSteps().size() != getOffsets().size() || llvm::is_contained(getSteps(), 0))
    return emitOpError() << "needs a step other than zero for each offset, but got [" << getSteps()
                         << "]";
  if (getOther() && getOther().getType() != getType())
    return emitOpError() << "completes " << getType() << " from " << getOther().getType();
  return verifyFits(*this, getResult(), getBuffer().getType(), getOffsets().size());
}

LogicalResult GatherOp::verify() {
  if (shapeOf(getIndex()) != shapeOf(getResult()))
    return emitOpError() << "gives " << getType() << " for " << getIndex().getType();
  if (getOther() && getOther().getType() != getType())
    return emitOpError() << "completes " << getType() << " from " << getOther().getType();
  const BufferType buffer = getBuffer().getType();
  if (getElementTypeOrSelf(getType()) != buffer.getTile().getElementType())
    return emitOpError() << "cannot pair " << getType() << " with " << buffer.getTile();
  return verifyIndexed(*this, buffer, getIndex(), getAxis(), getOffsets());
}

LogicalResult CountOp::verify() {
  if (!getBuffer().getType().getTile().getElementType().isInteger(32))
    return emitOpError() << "counts in i32, but got " << getBuffer().getType().getTile();
  return verifyIndexed(*this, getBuffer().getType(), getIndex(), getAxis(), getOffsets());
}

LogicalResult FoldOp::verify() {
  SmallVector<int64_t> shape(shapeOf(getSource()));
  if (!hasLayout(getSource()) || getAxis() >= shape.size())
    return emitOpError() << "needs a tile with a layout and an axis " << getAxis();
  shape[getAxis()] =
      foldedLayout(tileLayout(getSource()), getAxis(), getPerThread()).extent(getAxis());
  if (shape != shapeOf(getResult()))
    return emitOpError() << "needs a result of shape [" << shape << "], but got " << getType();
  return success();
}

LogicalResult ScanOp::verify() {
  if (!hasLayout(getSource()) || getAxis() >= shapeOf(getSource()).size() ||
      !warpsHoldRanges(tileLayout(getSource()), getAxis()))
    return emitOpError() << "needs each warp to hold one range of axis " << getAxis();
  return success();
}

LogicalResult TensorMapOp::verify() {
  const tile::FactsAttr facts = tile::factsOf(getMemory());
  const int64_t rank = getMemory().getType().getRank(), rowAxis = getRowAxisAttr().getInt();
  if (!facts.getAligned() || facts.getUnitAxis() < 0 || rank > 5)
    return emitOpError() << "needs an aligned tensor of at most 5 axes, one of stride 1, but got "
                         << facts;
  if (rowAxis < -1 || rowAxis >= rank || rowAxis == facts.getUnitAxis() ||
      (rowAxis < 0 ? getRows() != 1 : getRows() > 8 && getRows() % 8 != 0) ||
      !isPanelWidth(getSwizzleAttr().getInt()))
    return emitOpError() << "cannot move boxes of " << getRows() << " rows on axis " << rowAxis
                         << " by " << getSwizzle() << " bytes";
  if (!getSteps().empty() &&
      (std::ssize(getSteps()) != rank || getStep(facts.getUnitAxis()) != 1 ||
       llvm::any_of(getSteps(), [](int64_t step) { return step < 1 || step > 8; }) ||
       getStep(rowAxis) * getRowsAttr().getInt() > 256))
    return emitOpError()
           << "needs a step from 1 to 8 for each axis, 1 for the unit axis, and boxes "
           << "that reach over at most 256 rows, but got [" << getSteps() << "]";
  const ArrayRef<int64_t> folds = getFolds();
  if (getEdge() && (rowAxis < 0 || !folds.empty() || !getSteps().empty()))
    return emitOpError("can be an edge map only of consecutive rows along one axis");
  for (size_t i = 0; i < folds.size(); i += 2)
    if (i + 1 == folds.size() || folds[i] < 1 || folds[i + 1] < 0 || folds[i + 1] >= rank ||
        folds[0] % getRows() != 0)
      return emitOpError()
             << "needs folds that are pairs of a size and an axis, and that cut no box, but got ["
             << folds << "]";
  return success();
}

LogicalResult ChannelOp::verify() {
  // A slot takes at least 1 KiB.
  constexpr uint64_t mostStages = 256;
  if (getStages() > mostStages)
    return emitOpError() << "has " << getStages() << " stages, which no card holds";
  if (getSkewed() && !(*this)->getParentOfType<LaunchOp>().getOps<RoleOp>().empty())
    return emitOpError("can be skewed only in a launch without roles");
  // An end may be missing: folding can find a loop dead in one role and not in the other.
  llvm::SmallPtrSet<Operation *, 2> writers, readers;
  for (Operation *user : getResult().getUsers())
    if (!isa<PrefetchOp>(user))
      (isa<AcquireOp, SendOp>(user) ? writers : readers).insert(user->getParentOfType<RoleOp>());
  if (writers.size() > 1 || readers.size() > 1 ||
      (readers.contains(nullptr) && !(*this)->getParentOfType<LaunchOp>().getOps<RoleOp>().empty()))
    return emitOpError() << "joins one role to one other, but " << writers.size() << " fill it and "
                         << readers.size() << " drain it";
  return success();
}

LogicalResult AcquireOp::verify() {
  if (getCondition() && !isSkewed(getChannel()))
    return emitOpError("takes a condition only in a skewed channel");
  return verifySlot(*this, /*single=*/std::nullopt);
}

LogicalResult ReceiveOp::verify() { return verifySlot(*this, /*single=*/false); }

LogicalResult CopyTileOp::verify() {
  auto slot = getBuffer().getDefiningOp<AcquireOp>();
  if (getPiece() >= getPieces())
    return emitOpError() << "has no piece " << getPiece() << " of " << getPieces();
  if (!getTile().getDefiningOp<tile::LoadOp>() || getTile().getNumUses() != getPieces() ||
      !llvm::all_of(getTile().getUsers(), llvm::IsaPred<CopyTileOp>) || !slot ||
      (!isSkewed(slot.getChannel()) && (slot.getNumResults() != 1 || getPieces() > 1)))
    return emitOpError(
        "needs a load that has no other user, and the one buffer of a sched.acquire");
  // The rows of the buffer may be a box of several axes.
  const ArrayRef<int64_t> from = shapeOf(getTile()), to = shapeOf(getBuffer());
  const bool merges = from.size() > 2 && to.size() == 2 && from.back() == to.back() &&
                      ShapedType::getNumElements(from) == ShapedType::getNumElements(to) &&
                      hasLayout(getTile()) && tileLayout(getTile()).reshape(from, to);
  if ((from != to && !merges) ||
      getElementTypeOrSelf(getTile()) != getBuffer().getType().getTile().getElementType())
    return emitOpError() << "cannot fill " << getBuffer().getType().getTile() << " with "
                         << getTile().getType();
  auto load = cast<tile::Access>(getTile().getDefiningOp());
  const tile::FactsAttr facts = tile::factsOf(load.getMemory());
  const BufferType buffer = getBuffer().getType();
  const tile::Subscript run =
      facts.getUnitAxis() < 0 ? tile::Subscript() : load.getSubscripts()[facts.getUnitAxis()];
  if (!facts.getAligned() || !run.stop ||
      run.axis != buffer.getInner() + std::ssize(from) - std::ssize(to) ||
      (hasLayout(getTile()) &&
       tileLayout(getTile()).vector(run.axis) * buffer.getElementBytes() < 16))
    return emitOpError(
        "needs vectors of 16 bytes that are contiguous in the tensor and the buffer");
  return success();
}

LogicalResult SendOp::verify() {
  const ArrayRef<BufferType> buffers = getChannel().getType().getBuffers();
  if (buffers.size() != 1 ||
      buffers[0].getTile() != RankedTensorType::get({1}, getValue().getType()))
    return emitOpError() << "cannot send " << getValue().getType() << " through "
                         << getChannel().getType();
  return verifyEnd(*this, getChannel(), /*single=*/true);
}

LogicalResult ClearOp::verify() {
  if (!getBuffer().getDefiningOp<ReceiveOp>() || !getBuffer().getType().getSwizzle())
    return emitOpError("needs a buffer with panels, straight from a sched.receive");
  return success();
}

LogicalResult CopyOp::verify() {
  auto slot = getBuffer().getDefiningOp<AcquireOp>();
  if (!slot)
    return emitOpError("needs its buffer straight from a sched.acquire");
  if (isSkewed(slot.getChannel()))
    return emitOpError("cannot fill a skewed channel");
  if (getMulticast() && !slot.getChannel().getDefiningOp<ChannelOp>().getMulticast())
    return emitOpError("can multicast only into a multicast channel");
  auto map = getMap().getDefiningOp<TensorMapOp>();
  auto edge = getEdge() ? getEdge().getDefiningOp<TensorMapOp>() : nullptr;
  if (map && (getEdge() || getAgain()) &&
      !(edge && getAgain() && edge.getEdge() && edge.getMemory() == map.getMemory() &&
        edge.getRows() == map.getRows()))
    return emitOpError("needs `edge` and `again` together, and an edge map like its own");
  if (map && getFirstRow() &&
      (getMulticast() || *getFirstRow() % map.getRows() != 0 ||
       std::cmp_greater_equal(*getFirstRow(), getBuffer().getType().getRows())))
    return emitOpError("needs a first row at which a box of its buffer starts, and no multicast");
  return verifyTransfer(*this, getMap(), getCorner().size(), getBuffer().getType());
}

LogicalResult SettledOp::verify() {
  if (!getMemory().getDefiningOp<tile::TensorOp>())
    return emitOpError("needs a tensor parameter");
  return verifyAnswer(*this);
}

LogicalResult IndependentOp::verify() { return verifyAnswer(*this); }

LogicalResult LeadsOp::verify() { return verifyAnswer(*this); }

LogicalResult AdmitOp::verify() {
  return getCondition().getDefiningOp<LeadsOp>()
             ? success()
             : emitOpError("needs its condition straight from a sched.leads");
}

LogicalResult RunAheadOp::verify() {
  bool hasProducer = false;
  for (Operation *op = (*this)->getNextNode(); op; op = op->getNextNode())
    hasProducer |= isa<RoleOp>(op) &&
                   op->walk([](AcquireOp) { return WalkResult::interrupt(); }).wasInterrupted();
  return hasProducer ? success() : emitOpError("has to come before a role that fills a channel");
}

LogicalResult PrefetchOp::verify() {
  if (getChannel() || getCondition()) {
    const ArrayRef<BufferType> buffers =
        getChannel() ? getChannel().getType().getBuffers() : ArrayRef<BufferType>();
    if (!getCondition() || getPart() >= buffers.size() || buffers[getPart()] != getBuffer() ||
        !getChannel().getDefiningOp<ChannelOp>() || isSkewed(getChannel()) ||
        (*this)->getParentOfType<RoleOp>())
      return emitOpError("needs a condition, a place ahead of the roles, and a channel for TMA "
                         "that has its buffer as that part");
  }
  return verifyTransfer(*this, getMap(), getCorner().size(), getBuffer());
}

LogicalResult StoreBlockOp::verify() {
  const BufferType staging = getStaging().getType();
  if (failed(verifyTransfer(*this, getMap(), getCorner().size(), staging)))
    return failure();
  if (!hasLayout(getValue()) || !isAccumulator(tileLayout(getValue()), shapeOf(getValue())))
    return emitOpError() << "needs the accumulator layout, but got " << getValue().getType();
  const Layout layout = tileLayout(getValue());
  const int64_t columns = layout.extent(1) / layout.count(Owner::Warp, 1);
  const ArrayRef<int64_t> shape = staging.getShape();
  if (layout.isPadded(shapeOf(getValue())) || layout.hasReplicas() ||
      (columns % staging.getPanelWidth() != 0 && layout.count(Owner::Warp, 1) > 1) ||
      shape.size() != 2 || staging.getInner() != 1 ||
      shape[0] % (2 * warpRows * layout.count(Owner::Warp)) != 0 ||
      shape[1] != staging.getPanelWidth() ||
      getMap().getDefiningOp<TensorMapOp>().getRows() != warpRows)
    return emitOpError()
           << "needs pairs of boxes of 16 rows for each warp, which tile the warp's part "
           << "of " << getValue().getType() << ", but got " << staging;
  return success();
}

LogicalResult DotOp::verify() {
  const bool isLastPart =
      getUnit() == Unit::Wgmma && isa<RankedTensorType>(getLhs().getType()) && !getMetadata();
  const ArrayRef<int64_t> a = shapeOf(getLhs()), b = shapeOf(getRhs()), c = shapeOf(getResult());
  if (a.size() != 2 || b.size() != 2 || c.size() != 2 ||
      (getTerms() ? getUnit() != Unit::Wgmma || countTerms() > std::min(a[1], b[0])
                  : countTerms() != b[0] &&
                        !(isLastPart && a[1] < b[0] &&
                          (b[0] - a[1]) * getRhs().getType().getElementBytes() % 32 == 0)) ||
      productShape(*this)[0] != a[0] ||
      productShape(*this)[1] > b[1] - static_cast<int64_t>(getFirstColumn()))
    return emitOpError() << "cannot multiply [" << a << "] by [" << b << "] into [" << c << "]";
  if (getAccumulator() ? tileOf(getAccumulator().getType()) != getTile()
                       : static_cast<bool>(getAccumulate()))
    return emitOpError() << "needs an accumulator of type " << getTile();
  const bool asynchronous = isa<TokenType>(getType());
  if (getUnit() != Unit::Wgmma && (asynchronous || productShape(*this)[1] != b[1]))
    return emitOpError("can give a token, or only some columns, only as a wgmma");
  if (getAccumulator() && isa<TokenType>(getAccumulator().getType()) &&
      (!asynchronous || getPromoted()))
    return emitOpError("needs a sched.wait for its accumulator");
  if (getNegated() && !isa<FloatType>(getTile().getElementType()))
    return emitOpError("can be negated only on floats");
  const DType type = tile::dtypeOf(getRhs().getType().getTile());
  const bool half = type == DType::F16 || type == DType::BF16;
  if (isa<RankedTensorType>(getLhs().getType()) &&
      (getUnit() == Unit::Fma || type == DType::F64 || a[1] * bytesOf(type) % 32))
    return emitOpError() << "cannot take " << getLhs().getType() << " from registers";
  if (getPromoted() && (!isFp8(type) || !isa<BufferType>(getLhs().getType())))
    return emitOpError("can be promoted only on two buffers of fp8");
  if (getPieces() > 1 &&
      (getUnit() != Unit::Wgmma || countTerms() * bytesOf(type) / 32 % getPieces() != 0))
    return emitOpError() << "cannot be issued in " << getPieces() << " pieces";
  if (getMetadata() && failed(verifyMetadata(*this)))
    return failure();
  if (getUnit() == Unit::Fma)
    return getTransposed() ? emitOpError("is transposed only on the tensor cores") : success();
  if (!half && type != DType::F32 && type != DType::I8 && !isFp8(type) &&
      (getUnit() == Unit::Wgmma || type != DType::F64))
    return emitOpError() << "has no tensor-core form for " << nameOf(type);
  if (hasLayout(*this) && !isAccumulator(productLayout(*this), productShape(*this)))
    return emitOpError() << "needs the accumulator layout, but got " << getType();
  return getUnit() == Unit::Wgmma ? verifyWgmma(*this) : success();
}

LogicalResult StepOp::verify() {
  const ArrayRef<int64_t> a = shapeOf(getLhs()), b = shapeOf(getRhs()), c = shapeOf(getResult());
  const DType left = tile::dtypeOf(getLhs().getType()), type = tile::dtypeOf(getRhs().getType()),
              sum = tile::dtypeOf(getType());
  const int64_t first = getFirstTermAttr() ? getFirstTermAttr().getInt() : 0;
  if (a.size() != 2 || b.size() != 2 || c.size() != 2 || b[0] * bytesOf(type) != 32 ||
      first % b[0] != 0 || a[1] % b[0] != 0 || first >= a[1] || a[0] != c[getTransposed()] ||
      b[1] != c[!getTransposed()])
    return emitOpError() << "cannot multiply [" << a << "] from term " << first << " by [" << b
                         << "] into [" << c << "]";
  if ((left != type && !(isFp8(left) && isFp8(type))) || (getPromoted() && !isFp8(type)) ||
      (type == DType::I8 ? sum != DType::I32
                         : sum != DType::F32 || !isFloat(type) || type == DType::F64))
    return emitOpError() << "has no tensor-core form for " << nameOf(type);
  if (!hasLayout(*this) ||
      !isAccumulator(getTransposed() ? tileLayout(*this).select({1, 0}) : tileLayout(*this),
                     {a[0], b[1]}))
    return emitOpError() << "needs the accumulator layout, but got " << getType();
  return success();
}

LogicalResult WaitOp::verify() {
  if (!llvm::equal(llvm::map_range(getDots().getTypes(), tileOf), getFinished().getTypes()))
    return emitOpError("must give the tiles of its tokens");
  return success();
}

} // namespace kiln::sched
