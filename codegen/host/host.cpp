#include "codegen/host/host.h"

#include "codegen/device/kernel.h"
#include "codegen/device/overlap.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"

#include <fmt/format.h>
#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

using plan::Slot;
using Slots = SmallVector<Slot>;
using enum plan::Input::Kind;

std::string describe(Location loc) {
  auto line = loc->findInstanceOf<FileLineColLoc>();
  return line ? fmt::format("{}:{}:{}", line.getFilename().str(), line.getLine(), line.getColumn())
              : "kernel";
}

Message messageOf(ArrayAttr attribute) {
  Message message{describe(cast<LocationAttr>(attribute[0]))};
  for (const StringRef piece : cast<ArrayAttr>(attribute[1]).getAsValueRange<StringAttr>())
    message.text.push_back(piece.str());
  for (const Type type : cast<ArrayAttr>(attribute[2]).getAsValueRange<TypeAttr>())
    message.values.push_back({tile::dtypeOf(type), tile::shapeOf(type).vec()});
  return message;
}

bool mayBeCovered(Value memory) {
  return llvm::any_of(memory.getUsers(), llvm::IsaPred<tile::CoveredOp>);
}

/// Values have slots as they have registers on the device; a tensor map has its number instead.
class Planner {
public:
  Planner(tile::KernelOp kernel, Variant &variant)
      : kernel(kernel), variant(variant), plan(variant.plan) {}

  /// Lowers a block, and gives the slots of its terminator's operands.
  Slots lower(Block &block) {
    for (Operation &op : block) {
      if (op.hasTrait<OpTrait::IsTerminator>())
        return slotsOf(op.getOperands());
      llvm::TypeSwitch<Operation *>(&op)
          .Case<arith::ConstantOp, tile::SizeOp, tile::ScalarOp, tile::SmCountOp, tile::TensorOp,
                tile::ScratchOp, tile::CoveredOp, tile::CheckOp, sched::ReportOp,
                sched::TensorMapOp, sched::SettledOp, sched::IndependentOp, sched::LeadsOp,
                sched::LaunchOp, scf::IfOp, scf::ForOp, scf::WhileOp>(
              [&](auto typed) { lower(typed); })
          .Default([&](Operation *other) { lowerArithmetic(other); });
    }
    return {};
  }

private:
  Slot fresh() { return plan.slots++; }
  Slot slotOf(Value value) const { return slots.at(value).front(); }
  Slots slotsOf(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return slotOf(value); });
  }
  Slots define(ValueRange values) {
    for (const Value value : values)
      slots[value] = {fresh()};
    return slotsOf(values);
  }

  Slot constant(Bits bits) {
    return plan.constants.emplace_back(plan::Constant{fresh(), bits}).slot;
  }
  Slot input(plan::Input::Kind kind, StringRef name = "", int axis = 0) {
    return plan.inputs.emplace_back(plan::Input{fresh(), kind, name.str(), axis}).slot;
  }
  Slot compute(Opcode op, Slot a, Slot b, DType type = DType::I64) {
    const plan::Compute step{fresh(), {op, type, op == Opcode::Lt ? DType::Bool : type}, {a, b}};
    plan.steps.emplace_back(step);
    return step.result;
  }

  /// Assigns all at once, as a loop's variables may change places.
  void assign(ArrayRef<Slot> targets, ArrayRef<Slot> sources) {
    const Slots copies =
        llvm::map_to_vector(sources, [&](Slot s) { return compute(Opcode::Bitcast, s, s); });
    for (auto [target, copy] : llvm::zip(targets, copies))
      plan.steps.emplace_back(
          plan::Compute{target, {Opcode::Bitcast, DType::I64, DType::I64}, {copy}});
  }

  uint32_t here() const { return plan.steps.size(); }
  void jumpTo(uint32_t target) { plan.steps.emplace_back(plan::Branch{constant(0), target}); }
  /// Adds the steps of `body`, to be skipped unless the condition holds.
  void when(Slot condition, function_ref<void()> body) {
    const uint32_t branch = here();
    plan.steps.emplace_back(plan::Branch{condition});
    body();
    std::get<plan::Branch>(plan.steps[branch]).target = here();
  }

  void lowerArithmetic(Operation *op) {
    plan::Compute step{define(op->getResults())[0], *tile::arithmeticOf(op)};
    llvm::copy(slotsOf(op->getOperands()), step.operands.begin());
    plan.steps.emplace_back(step);
  }

  void lower(arith::ConstantOp op) { slots[op] = {constant(tile::bitsOf(op.getValue()))}; }
  void lower(tile::SizeOp op) { slots[op] = {input(Scalar, op.getName())}; }
  void lower(tile::ScalarOp op) { slots[op] = {input(Scalar, op.getName())}; }
  void lower(tile::SmCountOp op) { slots[op] = {input(SmCount)}; }

  void lower(tile::TensorOp op) {
    slots[op] = {input(Address, op.getName())};
    for (int axis = 0; axis < op.getType().getRank(); ++axis)
      slots[op].push_back(input(Stride, op.getName(), axis));
    if (op.getMode() == tile::Mode::Out && !mayBeCovered(op))
      plan.steps.emplace_back(plan::Clear{slotOf(op)});
  }

  void lower(tile::ScratchOp op) {
    Slots extents = slotsOf(op.getExtents());
    if (op.getPitch() > 1 && !extents.empty()) {
      // A negative extent stays as it is, to be refused.
      const Slot zero = constant(0), length = compute(Opcode::Max, extents.back(), zero);
      const Slot padding =
          compute(Opcode::Mod, compute(Opcode::Sub, zero, length), constant(op.getPitch()));
      extents.back() = compute(Opcode::Add, extents.back(), padding);
    }
    Slots parts(1 + extents.size(), constant(1));
    parts[0] = fresh();
    plan.steps.emplace_back(plan::Allocate{parts[0],
                                           tile::dtypeOf(op.getType()),
                                           {extents.begin(), extents.end()},
                                           op.getZeroed() && !mayBeCovered(op),
                                           describe(op.getLoc())});
    for (size_t axis = extents.size(); axis-- > 1;)
      parts[axis] = compute(Opcode::Mul, parts[axis + 1], extents[axis]);
    slots[op] = parts;
  }

  void lower(tile::CoveredOp op) {
    if (passes::constantInteger(op.getCondition()).value_or(0) == 0)
      when(compute(Opcode::Xor, slotOf(op.getCondition()), constant(1)),
           [&] { plan.steps.emplace_back(plan::Clear{slotOf(op.getMemory())}); });
  }

  void lower(tile::CheckOp op) {
    plan.steps.emplace_back(
        plan::Check{slotOf(op.getCondition()), describe(op.getLoc()) + ": error: assertion failed" +
                                                   (op.getMessage().empty() ? "" : ": ") +
                                                   op.getMessage().str()});
  }

  void lower(sched::ReportOp op) {
    slots[op.getBuffer()] = {input(Report), constant(1)};
    slots[op.getFirst()] = {
        compute(Opcode::Add, input(FirstMessage), constant(variant.messages.size()))};
    variant.prints |= op.getPrints();
    for (const ArrayAttr message : op.getMessages().getAsRange<ArrayAttr>())
      variant.messages.push_back(messageOf(message));
  }

  void lower(sched::TensorMapOp op) {
    const Slots memory = slots.at(op.getMemory());
    const DType type = tile::dtypeOf(op.getMemory().getType());
    plan::EncodeMap step{plan.maps++, type, memory[0]};
    for (const int64_t axis : mapAxes(op)) {
      if (!step.extents.empty())
        step.strides.push_back(compute(Opcode::Mul, memory[1 + axis], constant(bytesOf(type))));
      step.extents.push_back(slotOf(tile::extentsOf(op.getMemory())[axis]));
    }
    step.swizzle = op.getSwizzle() == 16 ? 0 : op.getSwizzle();
    step.rowStep = op.getStep(op.getRowAxisAttr().getInt());
    step.box = {constant(op.getSwizzle() / bytesOf(type)), constant(op.getRows() * step.rowStep)};
    if (op.getEdge()) {
      const Slot one = constant(1), last = compute(Opcode::Sub, step.extents[1], one);
      step.box[1] = compute(Opcode::Add, compute(Opcode::Mod, last, step.box[1]), one);
    }
    step.box.resize(step.extents.size(), constant(1));
    slots[op] = {step.map};
    plan.steps.emplace_back(step);
  }

  // Each launch fills these for itself.
  void lower(sched::SettledOp op) { slots[op] = {fresh()}; }
  void lower(sched::LeadsOp op) { slots[op] = {fresh()}; }
  void lower(sched::IndependentOp op) { slots[op] = {fresh()}; }

  void lower(sched::LaunchOp op) {
    plan::Launch step{entryName(kernel, launches++),
                      slotOf(op.getBlocks()),
                      slotOf(op.getCluster()),
                      op.getPersistent(),
                      static_cast<uint32_t>(op.getWarps() * layout::warpSize),
                      static_cast<uint32_t>(op.getSharedBytes().value_or(0))};
    step.overlap = op.getOverlap();
    step.admitsEarly = admitsBeforeWaiting(op);
    for (const Value value : capturesOf(op)) {
      if (auto settled = value.getDefiningOp<sched::SettledOp>())
        step.settled.push_back({slotOf(settled), slotOf(settled.getMemory())});
      if (auto leads = value.getDefiningOp<sched::LeadsOp>())
        step.leads.push_back({slotOf(leads), slotOf(leads.getWanted())});
      if (value.getDefiningOp<sched::IndependentOp>())
        step.independent.push_back(slotOf(value));
      for (const Slot slot : slots.at(value))
        step.arguments.push_back({isa<sched::MapType>(value.getType()) ? plan::Argument::Kind::Map
                                                                       : plan::Argument::Kind::Slot,
                                  slot});
    }
    plan.steps.emplace_back(step);
  }

  void lower(scf::IfOp op) {
    const Slots results = define(op.getResults());
    const Slot condition = slotOf(op.getCondition());
    when(condition, [&] { assign(results, lower(*op.thenBlock())); });
    if (op.elseBlock())
      when(compute(Opcode::Xor, condition, constant(1)),
           [&] { assign(results, lower(*op.elseBlock())); });
  }

  void lower(scf::ForOp op) {
    const Slots state = define(op.getBody()->getArguments());
    const DType type = tile::dtypeOf(op.getStep().getType());
    assign(state[0], slotOf(op.getLowerBound()));
    assign(ArrayRef(state).drop_front(), slotsOf(op.getInitArgs()));
    const uint32_t head = here();
    when(compute(Opcode::Lt, state[0], slotOf(op.getUpperBound()), type), [&] {
      assign(ArrayRef(state).drop_front(), lower(*op.getBody()));
      assign(state[0], compute(Opcode::Add, state[0], slotOf(op.getStep()), type));
      jumpTo(head);
    });
    for (auto [result, slot] : llvm::zip(op.getResults(), ArrayRef(state).drop_front()))
      slots[result] = {slot};
  }

  void lower(scf::WhileOp op) {
    const Slots state = define(op.getBeforeArguments());
    assign(state, slotsOf(op.getInits()));
    const uint32_t head = here();
    const Slots tested = lower(*op.getBeforeBody());
    for (auto [argument, result, slot] :
         llvm::zip(op.getAfterArguments(), op.getResults(), ArrayRef(tested).drop_front())) {
      slots[argument] = {slot};
      slots[result] = {slot};
    }
    when(tested[0], [&] {
      assign(state, lower(*op.getAfterBody()));
      jumpTo(head);
    });
  }

  tile::KernelOp kernel;
  Variant &variant;
  plan::Plan &plan;
  DenseMap<Value, Slots> slots;
  size_t launches = 0;
};

WalkResult checkHostOp(Operation *op) {
  if (isa<sched::LaunchOp>(op))
    return WalkResult::skip();
  const bool scalar = llvm::none_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>);
  if (scalar &&
      (tile::arithmeticOf(op) ||
       isa<arith::ConstantOp, tile::SizeOp, tile::ScalarOp, tile::SmCountOp, tile::TensorOp,
           tile::ScratchOp, tile::CoveredOp, tile::CheckOp, sched::ReportOp, sched::TensorMapOp,
           sched::SettledOp, sched::IndependentOp, sched::LeadsOp, scf::IfOp, scf::ForOp,
           scf::WhileOp, scf::YieldOp, scf::ConditionOp>(op)))
    return WalkResult::advance();
  return op->emitOpError("cannot run on the host");
}

} // namespace

LogicalResult emitHost(tile::KernelOp kernel, Variant &variant) {
  if (kernel.getBody()->walk<WalkOrder::PreOrder>(checkHostOp).wasInterrupted())
    return failure();
  Planner(kernel, variant).lower(*kernel.getBody());
  for (auto [input, output] : passes::inPlacePairs(kernel))
    variant.inPlace.emplace_back(input.getName(), output.getName());
  return success();
}

} // namespace kiln::codegen
