#include "codegen/ptx/builder.h"

#include "dialect/tile/scalar.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

SmallVector<Value> unwrap(ArrayRef<Val> values) {
  return llvm::map_to_vector(values, [](Val v) { return v.value; });
}

char constraintOf(Type type) {
  if (type.isF32())
    return 'f';
  if (type.isF64())
    return 'd';
  switch (type.getIntOrFloatBitWidth()) {
  case 1:
    return 'b';
  case 16:
    return 'h';
  case 32:
    return 'r';
  default:
    return 'l';
  }
}

/// The operand that an integer operation leaves as it is, if the other is its identity.
Val withoutIdentity(Binary op, Val a, Val b) {
  const bool commutes =
      llvm::is_contained({Binary::Add, Binary::Mul, Binary::And, Binary::Or, Binary::Xor}, op);
  int64_t identity = 0;
  if (op == Binary::And)
    identity = -1;
  if (op == Binary::Mul || op == Binary::UDiv)
    identity = 1;
  if (op != Binary::URem && op != Binary::SRem && op != Binary::SDiv && b.constant() == identity)
    return a;
  return commutes && a.constant() == identity ? b : Val();
}

} // namespace

std::optional<int64_t> Val::constant() const {
  auto op = value.getDefiningOp<LLVM::ConstantOp>();
  auto integer = op ? dyn_cast<IntegerAttr>(op.getValue()) : IntegerAttr();
  return integer ? std::optional(integer.getValue().getSExtValue()) : std::nullopt;
}

Val Val::like(int64_t bits) const { return builder->constant(type(), bits); }

Builder::Builder(MLIRContext *context)
    : i1(IntegerType::get(context, 1)), i8(IntegerType::get(context, 8)),
      i16(IntegerType::get(context, 16)), i32(IntegerType::get(context, 32)),
      i64(IntegerType::get(context, 64)), f16(Float16Type::get(context)),
      bf16(BFloat16Type::get(context)), f32(Float32Type::get(context)),
      f64(Float64Type::get(context)), ir(context), loc(UnknownLoc::get(context)) {}

Type Builder::typeOf(DType type) { return isFp8(type) ? i8 : tile::typeOf(type, ir.getContext()); }

Val Builder::constant(Type type, Bits bits) {
  return wrap(LLVM::ConstantOp::create(ir, loc, type, tile::constantOf(bits, type)));
}

Val Builder::real(Type type, double value) {
  return constant(type, fromDouble(value, tile::dtypeOf(type)));
}

Val Builder::undefined(Type type) { return wrap(LLVM::UndefOp::create(ir, loc, type)); }

Val Builder::binary(Binary op, Val a, Val b) {
  if (const Val same = withoutIdentity(op, a, b); same.isSet())
    return same;
  // Constants go to the outside of sums. The registers of a tile of indices then differ by a last
  // addition alone, and LLVM finds no row of loop invariants to hoist and keep in registers.
  if (auto sum = a.value.getDefiningOp<LLVM::AddOp>();
      sum && (op == Binary::Add || op == Binary::Sub) && !b.constant())
    if (const Val offset = wrap(sum.getRhs()); offset.constant())
      return binary(op, wrap(sum.getLhs()), b) + offset;
  if (auto sum = b.value.getDefiningOp<LLVM::AddOp>();
      sum && (op == Binary::Add || op == Binary::Sub))
    if (const Val offset = wrap(sum.getRhs()); offset.constant())
      return binary(op, binary(op, a, wrap(sum.getLhs())), offset);
  auto make = [&]<class Op>(Op, auto... flags) {
    return wrap(Op::create(ir, loc, a.value, b.value, flags...));
  };
  const auto contract = fuses ? LLVM::FastmathFlags::contract : LLVM::FastmathFlags::none;
  switch (op) {
  case Binary::Add:
    return make(LLVM::AddOp());
  case Binary::Sub:
    return make(LLVM::SubOp());
  case Binary::Mul:
    return make(LLVM::MulOp());
  case Binary::UDiv:
    return make(LLVM::UDivOp());
  case Binary::URem:
    return make(LLVM::URemOp());
  case Binary::SDiv:
    return make(LLVM::SDivOp());
  case Binary::SRem:
    return make(LLVM::SRemOp());
  case Binary::And:
    return make(LLVM::AndOp());
  case Binary::Or:
    return make(LLVM::OrOp());
  case Binary::Xor:
    return make(LLVM::XOrOp());
  case Binary::Shl:
    return make(LLVM::ShlOp());
  case Binary::LShr:
    return make(LLVM::LShrOp());
  case Binary::AShr:
    return make(LLVM::AShrOp());
  case Binary::FAdd:
    return make(LLVM::FAddOp(), contract);
  case Binary::FSub:
    return make(LLVM::FSubOp(), contract);
  case Binary::FMul:
    return make(LLVM::FMulOp(), contract);
  default:
    return make(LLVM::FDivOp());
  }
}

Val Builder::compare(Compare op, Val a, Val b) {
  using I = LLVM::ICmpPredicate;
  using F = LLVM::FCmpPredicate;
  constexpr std::array integers = {I::eq,  I::ne,  I::slt, I::sle, I::sgt,
                                   I::sge, I::ult, I::ule, I::ugt, I::uge};
  constexpr std::array reals = {F::oeq, F::une, F::olt, F::ole, F::ogt, F::oge};
  const auto index = static_cast<size_t>(op);
  if (index < integers.size())
    return wrap(LLVM::ICmpOp::create(ir, loc, integers[index], a.value, b.value));
  return wrap(LLVM::FCmpOp::create(ir, loc, reals[index - integers.size()], a.value, b.value));
}

Val Builder::cast(Cast op, Val value, Type type) {
  if (value.type() == type)
    return value;
  auto make = [&]<class Op>(Op) { return wrap(Op::create(ir, loc, type, value.value)); };
  switch (op) {
  case Cast::Bits:
    return make(LLVM::BitcastOp());
  case Cast::Trunc:
    return make(LLVM::TruncOp());
  case Cast::ZExt:
    return make(LLVM::ZExtOp());
  case Cast::SExt:
    return make(LLVM::SExtOp());
  case Cast::FTrunc:
    return make(LLVM::FPTruncOp());
  case Cast::FExt:
    return make(LLVM::FPExtOp());
  case Cast::FromSigned:
    return make(LLVM::SIToFPOp());
  default:
    return make(LLVM::UIToFPOp());
  }
}

Val Builder::resize(Val value, Type type, bool isSigned) {
  if (value.width() < type.getIntOrFloatBitWidth())
    return cast(isSigned ? Cast::SExt : Cast::ZExt, value, type);
  if (const std::optional<int64_t> known = value.constant())
    return constant(type, *known);
  Operation *from = value.value.getDefiningOp();
  if (isa_and_present<LLVM::SExtOp, LLVM::ZExtOp>(from) && from->getOperand(0).getType() == type)
    return wrap(from->getOperand(0));
  return cast(Cast::Trunc, value, type);
}

Val Builder::select(Val condition, Val a, Val b) {
  if (const std::optional<int64_t> known = condition.constant())
    return *known ? a : b;
  return wrap(LLVM::SelectOp::create(ir, loc, condition.value, a.value, b.value));
}

Val Builder::negate(Val real) { return wrap(LLVM::FNegOp::create(ir, loc, real.value)); }

Val Builder::vector(ArrayRef<Val> elements) {
  Value vector =
      LLVM::PoisonOp::create(ir, loc, VectorType::get(std::ssize(elements), elements[0].type()));
  for (auto [index, element] : llvm::enumerate(elements))
    vector =
        LLVM::InsertElementOp::create(ir, loc, vector, element.value, constant(i32, index).value);
  return wrap(vector);
}

Vals Builder::elements(Val vector) {
  Vals parts;
  for (const int64_t index : llvm::seq(mlir::cast<VectorType>(vector.type()).getNumElements()))
    parts.push_back(
        wrap(LLVM::ExtractElementOp::create(ir, loc, vector.value, int32(index).value)));
  return parts;
}

Val Builder::intrinsic(StringRef name, ArrayRef<Val> arguments, Type result) {
  return wrap(LLVM::CallIntrinsicOp::create(ir, loc, result ? result : arguments[0].type(),
                                            ir.getStringAttr("llvm." + name), unwrap(arguments))
                  .getResult(0));
}

Val Builder::library(StringRef name, ArrayRef<Val> arguments) {
  const SmallVector<Value> values = unwrap(arguments);
  auto module = ir.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto function = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function) {
    OpBuilder top = OpBuilder::atBlockBegin(module.getBody());
    function = LLVM::LLVMFuncOp::create(
        top, top.getUnknownLoc(), name,
        LLVM::LLVMFunctionType::get(values[0].getType(),
                                    llvm::to_vector(ValueRange(values).getTypes())));
  }
  return wrap(LLVM::CallOp::create(ir, loc, function, values).getResult());
}

Operand Builder::result(Type type, int64_t count, bool braces) {
  return {Operand::Role::Out, Vals(count, undefined(type)), braces};
}

Vals Builder::ptx(StringRef text, ArrayRef<Operand> operands, Val guard) {
  if (!guard.isSet() || guard.constant().value_or(0))
    return inlinePtx(text.str(), operands, /*ordered=*/true);
  SmallVector<Operand> guarded = {guard};
  llvm::append_range(guarded, operands);
  return inlinePtx("@$ " + text.str(), guarded, /*ordered=*/true);
}

// Only a profiler could notice the event.
void Builder::keepOrder(ArrayRef<Val> after) { ptx("pmevent 0;", list(after)); }

void Builder::inParts(size_t count, ArrayRef<Val> late, function_ref<void(size_t)> emit) {
  Block *block = ir.getInsertionBlock();
  const SmallVector<Operation *> earlier(llvm::make_pointer_range(*block));
  DenseMap<Operation *, size_t> partOf;
  SmallVector<Operation *> firsts;
  for (const size_t part : llvm::seq(count)) {
    Operation *last = block->empty() ? nullptr : &block->back();
    emit(part);
    firsts.push_back(last ? last->getNextNode() : &block->front());
    for (Operation *op = firsts.back(); op; op = op->getNextNode())
      partOf[op] = part;
  }
  // The loads behind the late values, found through the ops that only unpack their words.
  DenseSet<Operation *> mayWait;
  for (const Val value : late) {
    Operation *op = value.value.getDefiningOp();
    while (op && isMemoryEffectFree(op) && op->getNumOperands() > 0 && !isa<LLVM::SelectOp>(op))
      op = op->getOperand(0).getDefiningOp();
    mayWait.insert(op);
  }
  for (Operation *op : llvm::reverse(earlier)) {
    const size_t latest = isMemoryEffectFree(op) ? count - 1 : mayWait.contains(op) ? 1 : 0;
    size_t part = op->use_empty() ? 0 : latest;
    for (Operation *user : op->getUsers())
      part = std::min(part, partOf.lookup(user));
    if (part == 0)
      continue;
    op->moveBefore(std::exchange(firsts[part], op));
    partOf[op] = part;
  }
}

Val Builder::special(StringRef name) {
  return intrinsic(("nvvm.read.ptx.sreg." + name).str(), {}, i32);
}

Val Builder::threadAnew() { return ptx("mov.u32 $, %tid.x;", result(i32))[0] & 1023; }

Val Builder::l2Policy(StringRef priority) {
  return purePtx(("createpolicy.fractional.L2::" + priority + ".b64 $, 1.0;").str(), i64);
}

Val Builder::purePtx(StringRef text, Type type, ArrayRef<Val> arguments) {
  SmallVector<Operand> operands = {result(type)};
  llvm::append_range(operands, arguments);
  return inlinePtx(text.str(), operands, /*ordered=*/false)[0];
}

Vals Builder::inlinePtx(std::string text, ArrayRef<Operand> operands, bool ordered) {
  // LLVM numbers all results first, then the inputs; a tied input is named by its result.
  size_t nextInput = 0, cursor = 0;
  for (const Operand &operand : operands)
    nextInput += operand.role == Operand::Role::In ? 0 : operand.values.size();
  SmallVector<std::string> results, inputs, tied;
  SmallVector<Value> arguments, tiedArguments;
  SmallVector<Type> types;
  for (const Operand &operand : operands) {
    SmallVector<std::string> names;
    for (const Val value : operand.values) {
      const bool input = operand.role == Operand::Role::In;
      names.push_back("$" + std::to_string(input ? nextInput++ : results.size()));
      if (operand.role == Operand::Role::InOut) {
        tied.push_back(std::to_string(results.size()));
        tiedArguments.push_back(value.value);
      }
      (input ? inputs : results)
          .push_back(std::string(input ? "" : "=") + constraintOf(value.type()));
      if (input)
        arguments.push_back(value.value);
      else
        types.push_back(value.type());
    }
    if (cursor = text.find('$', cursor); cursor == std::string::npos)
      continue;
    const std::string joined =
        operand.braces ? "{" + llvm::join(names, ", ") + "}" : llvm::join(names, ", ");
    text.replace(cursor, 1, joined);
    cursor += joined.size();
  }
  llvm::append_range(arguments, tiedArguments);
  Type type = types.empty() ? Type() : types[0];
  if (types.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(ir.getContext(), types);
  auto call = LLVM::InlineAsmOp::create(
      ir, loc, type, arguments, text,
      llvm::join(llvm::to_vector(llvm::concat<std::string>(results, inputs, tied)), ","), ordered,
      /*is_align_stack=*/false, LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr);
  Vals values;
  for (const int64_t index : llvm::seq(std::ssize(types)))
    values.push_back(wrap(types.size() == 1
                              ? call.getRes()
                              : LLVM::ExtractValueOp::create(ir, loc, call.getRes(), index)));
  return values;
}

Val Builder::variable(Val initial) {
  const OpBuilder::InsertPoint here = ir.saveInsertionPoint();
  ir.setInsertionPointToStart(&ir.getBlock()->getParent()->front());
  const Val slot = wrap(LLVM::AllocaOp::create(ir, loc, LLVM::LLVMPointerType::get(ir.getContext()),
                                               initial.type(), int32(1).value));
  ir.restoreInsertionPoint(here);
  set(slot, initial);
  return slot;
}

Val Builder::get(Val variable, Type type) {
  return wrap(LLVM::LoadOp::create(ir, loc, type, variable.value));
}

void Builder::set(Val variable, Val value) {
  LLVM::StoreOp::create(ir, loc, value.value, variable.value);
}

Block *Builder::newBlock() { return &ir.getBlock()->getParent()->emplaceBlock(); }

/// Ends the current block with a branch, and gives the target's arguments.
Vals Builder::jump(Block *target, ArrayRef<Val> values) {
  for (const Val value : values.drop_front(target->getNumArguments()))
    target->addArgument(value.type(), loc);
  LLVM::BrOp::create(ir, loc, unwrap(values), target);
  return llvm::map_to_vector(target->getArguments(), [&](Value v) { return wrap(v); });
}

Vals Builder::ifElse(Val condition, Body whenTrue, Body whenFalse) {
  Block *yes = newBlock(), *no = newBlock(), *join = newBlock();
  LLVM::CondBrOp::create(ir, loc, condition.value, yes, no);
  ir.setInsertionPointToEnd(yes);
  jump(join, whenTrue());
  ir.setInsertionPointToEnd(no);
  Vals results = jump(join, whenFalse());
  ir.setInsertionPointToEnd(join);
  return results;
}

void Builder::when(Val condition, function_ref<void()> body) {
  if (condition.constant().value_or(0) != 0)
    return body();
  ifElse(
      condition,
      [&] {
        body();
        return Vals();
      },
      [] { return Vals(); });
}

Vals Builder::repeat(ArrayRef<Val> state, Step test, Step advance) {
  Block *head = newBlock();
  const Vals current = jump(head, state);
  ir.setInsertionPointToEnd(head);
  const Vals tested = test(current);
  Block *next = newBlock(), *exit = newBlock();
  LLVM::CondBrOp::create(ir, loc, tested[0].value, next, exit);
  ir.setInsertionPointToEnd(next);
  jump(head, advance(ArrayRef(tested).drop_front()));
  ir.setInsertionPointToEnd(exit);
  return Vals(ArrayRef(tested).drop_front());
}

Vals Builder::doWhile(ArrayRef<Val> state, Step body) {
  return repeat(state, body, [](ArrayRef<Val> values) { return Vals(values); });
}

void Builder::at(Location where) {
  if (auto line = where->findInstanceOf<FileLineColLoc>())
    loc = line;
}

} // namespace kiln::codegen
