#include "codegen/device/kernel.h"

#include "codegen/device/emitter.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

constexpr StringLiteral sharedName = "shared_memory";
constexpr unsigned sharedSpace = 3;
constexpr int64_t mapBytes = 128, mapAlignment = 64;

SetVector<Value> hostValuesOf(sched::LaunchOp launch) {
  SetVector<Value> values;
  getUsedValuesDefinedAbove(launch.getBodyRegion(), values);
  values.insert(launch.getCluster());
  for (const Value value : llvm::to_vector(values))
    if (isa<tile::MemoryType>(value.getType()))
      values.insert_range(tile::extentsOf(value));
    else if (auto map = value.getDefiningOp<sched::TensorMapOp>(); map && map.getEdge())
      values.insert(tile::extentsOf(map.getMemory())[map.getRowAxis()]);
  return values;
}

size_t parameterCount(Value value) {
  auto memory = dyn_cast<tile::MemoryType>(value.getType());
  return memory ? 1 + memory.getRank() : 1;
}

/// The feature that an op needs and a card lacks, or null.
const char *lacking(Operation *op, const Card &card) {
  auto dot = dyn_cast<sched::DotOp>(op);
  auto launch = dyn_cast<sched::LaunchOp>(op);
  if (card.clusterBlocks == 1 && launch && launch.getTogether())
    return "clusters";
  if (!card.roles && isa<sched::RoleOp>(op))
    return "warp specialisation";
  if (auto channel = dyn_cast<sched::ChannelOp>(op); channel && !card.roles && !channel.getSkewed())
    return "warp specialisation";
  if (auto copy = dyn_cast<sched::CopyOp>(op); copy && copy.getMulticast() && !card.multicast)
    return "multicast";
  if (!card.fp8Conversions &&
      (isa<sched::StepOp>(op) || (dot && dot.getUnit() == sched::Unit::Mma)) &&
      isFp8(tile::dtypeOf(sched::tileOf(op->getOperand(1).getType()))))
    return "mma.sync on fp8";
  if (!card.tma && isa<sched::CopyOp, sched::PrefetchOp, sched::StoreBlockOp>(op))
    return "TMA";
  if (!card.wgmma && (isa<sched::WaitOp>(op) || (dot && dot.getUnit() == sched::Unit::Wgmma)))
    return "wgmma";
  return !card.dependentLaunch && launch && launch.getOverlap() ? "programmatic dependent launch"
                                                                : nullptr;
}

/// A schedule written by hand may be for another card, or hold ops that belong in host code.
LogicalResult checkEmittable(Operation *op, const Card &card) {
  if (const char *feature = lacking(op, card))
    return op->emitOpError() << "needs " << feature << ", which " << card.name << " does not have";
  if (!isa<sched::LaunchOp>(op) && !Emitter::supports(op))
    return op->emitOpError("cannot stand in a scheduled launch");
  return success();
}

/// The registers that the threads which run `mma.sync` have to spare.
int64_t spareRegisters(sched::LaunchOp launch) {
  const SmallVector<sched::DotOp> dots = passes::collect<sched::DotOp>(launch);
  if (dots.empty() || sched::cardAt(launch).wgmma)
    return passes::mostRegisters;
  Operation *role = dots.front()->getParentOfType<sched::RoleOp>();
  return passes::registerLimit(dots.front()) - passes::Registers(role ? role : launch).needed();
}

LLVM::LLVMFuncOp declare(Builder &b, sched::LaunchOp launch, StringRef name,
                         ArrayRef<Value> captures) {
  SmallVector<Type> types;
  for (const Value value : captures) {
    types.push_back(isa<sched::MapType>(value.getType())
                        ? LLVM::LLVMPointerType::get(launch.getContext())
                        : b.i64);
    if (auto memory = dyn_cast<tile::MemoryType>(value.getType()))
      types.append(memory.getRank(), tile::factsOf(value).getSmall() ? b.i32 : b.i64);
  }
  auto function = LLVM::LLVMFuncOp::create(
      b.ir, b.loc, name,
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(launch.getContext()), types));
  function->setAttr("nvvm.kernel", b.ir.getUnitAttr());
  function->setAttr("nvvm.maxntid",
                    b.ir.getDenseI32ArrayAttr(
                        {static_cast<int32_t>(launch.getWarps() * layout::warpSize), 1, 1}));
  // Without this, ptxas ignores `setmaxnreg`.
  if (auto roles = launch.getOps<sched::RoleOp>(); !roles.empty())
    function->setAttr("nvvm.minctasm",
                      b.ir.getI32IntegerAttr((*roles.begin()).getRegisters()
                                                 ? static_cast<int32_t>(launch.getResident())
                                                 : 1));
  else if (passes::fixesResidentBlocks(launch))
    function->setAttr("nvvm.minctasm",
                      b.ir.getI32IntegerAttr(static_cast<int32_t>(launch.getResident())));
  for (auto [index, type] : llvm::enumerate(types)) {
    if (type.isInteger())
      continue;
    // Without all three, the map is copied to the stack, where TMA cannot read it.
    function.setArgAttr(index, "llvm.byval",
                        TypeAttr::get(LLVM::LLVMArrayType::get(b.i8, mapBytes)));
    function.setArgAttr(index, "llvm.align", b.ir.getI64IntegerAttr(mapAlignment));
    function.setArgAttr(index, "nvvm.grid_constant", b.ir.getUnitAttr());
  }
  return function;
}

void bindParameters(Emitter &e, ArrayRef<Value> captures, ValueRange parameters) {
  Builder &b = e.b;
  for (const Value value : captures) {
    Vals parts = llvm::map_to_vector(parameters.take_front(parameterCount(value)),
                                     [&](Value v) { return b.wrap(v); });
    parameters = parameters.drop_front(parts.size());
    if (isa<sched::MapType>(value.getType())) {
      parts[0] = b.wrap(LLVM::PtrToIntOp::create(b.ir, b.loc, b.i64, parts[0].value));
      b.ptx("prefetch.tensormap [$];", {parts[0]},
            b.intrinsic("nvvm.read.ptx.sreg.tid.x", {}, b.i32) == 0);
    } else if (value.getType().isIntOrFloat()) {
      const Type type = e.elementOf(value);
      parts[0] =
          b.cast(Cast::Bits, b.resize(parts[0], b.integer(type.getIntOrFloatBitWidth())), type);
    }
    e.define(value, parts);
  }
}

} // namespace

std::string entryName(tile::KernelOp kernel, size_t index) {
  std::string name = "kiln_" + kernel.getName().str();
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  return index ? name + "_" + std::to_string(index) : name;
}

SetVector<Value> capturesOf(sched::LaunchOp launch) {
  SetVector<Value> values = hostValuesOf(launch);
  values.remove_if([](Value value) { return value.getDefiningOp<arith::ConstantOp>() != nullptr; });
  return values;
}

SmallVector<int64_t> mapAxes(sched::TensorMapOp map) {
  SmallVector<int64_t> axes = {tile::factsOf(map.getMemory()).getUnitAxis()};
  if (map.getRowAxisAttr().getInt() >= 0)
    axes.push_back(map.getRowAxisAttr().getInt());
  for (const int64_t axis : llvm::reverse(llvm::seq(map.getMemory().getType().getRank())))
    if (!llvm::is_contained(axes, axis))
      axes.push_back(axis);
  return axes;
}

FailureOr<OwningOpRef<ModuleOp>> emitKernels(tile::KernelOp kernel) {
  const Card &card = sched::cardAt(kernel);
  MLIRContext *context = kernel.getContext();
  context->loadDialect<LLVM::LLVMDialect>();
  context->getOrLoadDialect("nvvm");
  Builder b(context);
  b.at(kernel.getLoc());
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.loc);
  b.ir.setInsertionPointToEnd(module->getBody());
  auto shared = LLVM::GlobalOp::create(b.ir, b.loc, LLVM::LLVMArrayType::get(b.i8, 0),
                                       /*isConstant=*/false, LLVM::Linkage::External, sharedName,
                                       Attribute(), /*alignment=*/1024, sharedSpace);

  const passes::Integers integers(kernel);
  const auto inPlace = passes::inPlacePairs(kernel);
  for (auto [index, launch] : llvm::enumerate(passes::collect<sched::LaunchOp>(kernel))) {
    if (launch
            .walk<WalkOrder::PreOrder>(
                [&](Operation *op) { return WalkResult(checkEmittable(op, card)); })
            .wasInterrupted())
      return failure();
    b.at(launch.getLoc());
    b.ir.setInsertionPointToEnd(module->getBody());
    const SetVector<Value> captures = capturesOf(launch);
    LLVM::LLVMFuncOp function =
        declare(b, launch, entryName(kernel, index), captures.getArrayRef());
    b.ir.setInsertionPointToStart(function.addEntryBlock(b.ir));

    Emitter e(b, card, integers);
    e.changing = passes::writtenIn(launch);
    e.spare = spareRegisters(launch);
    for (auto [input, output] : inPlace)
      e.changing.insert(input.getResult());
    bindParameters(e, captures.getArrayRef(), function.getArguments());
    for (const Value value : hostValuesOf(launch))
      if (auto constant = value.getDefiningOp<arith::ConstantOp>())
        emit(e, constant);
    e.shared = b.wrap(LLVM::PtrToIntOp::create(b.ir, b.loc, b.i32,
                                               LLVM::AddressOfOp::create(b.ir, b.loc, shared)));
    e.clusterSize = b.resize(e.scalar(launch.getCluster()), b.i32);
    emitLaunch(e, launch);
    LLVM::ReturnOp::create(b.ir, b.loc, ValueRange());
  }
  return module;
}

} // namespace kiln::codegen
