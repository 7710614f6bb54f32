#include "dialect/tile/scalar.h"

#include "dialect/tile/tile.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace kiln::tile {
namespace {

/// An op's meaning, and whether it reads its integers as unsigned.
struct Meaning {
  Opcode op;
  bool isUnsigned = false;
};

std::optional<Meaning> meaningOf(arith::CmpIPredicate predicate) {
  constexpr std::array<Meaning, 10> meanings = {{{Opcode::Eq},
                                                 {Opcode::Ne},
                                                 {Opcode::Lt},
                                                 {Opcode::Le},
                                                 {Opcode::Gt},
                                                 {Opcode::Ge},
                                                 {Opcode::Lt, true},
                                                 {Opcode::Le, true},
                                                 {Opcode::Gt, true},
                                                 {Opcode::Ge, true}}};
  return meanings[static_cast<size_t>(predicate)];
}

std::optional<Meaning> meaningOf(arith::CmpFPredicate predicate) {
  using enum arith::CmpFPredicate;
  switch (predicate) {
  case OEQ:
    return Meaning{Opcode::Eq};
  case UNE:
    return Meaning{Opcode::Ne};
  case OLT:
    return Meaning{Opcode::Lt};
  case OLE:
    return Meaning{Opcode::Le};
  case OGT:
    return Meaning{Opcode::Gt};
  case OGE:
    return Meaning{Opcode::Ge};
  default:
    return std::nullopt;
  }
}

std::optional<Meaning> meaningOf(Operation *op) {
  static const llvm::StringMap<Meaning> meanings = {
      {"arith.addi", {Opcode::Add}},
      {"arith.addf", {Opcode::Add}},
      {"arith.subi", {Opcode::Sub}},
      {"arith.subf", {Opcode::Sub}},
      {"arith.muli", {Opcode::Mul}},
      {"arith.mulf", {Opcode::Mul}},
      {"arith.divf", {Opcode::Div}},
      {"arith.negf", {Opcode::Neg}},
      {"arith.minsi", {Opcode::Min}},
      {"arith.minui", {Opcode::Min, true}},
      {"arith.maxsi", {Opcode::Max}},
      {"arith.maxui", {Opcode::Max, true}},
      {"arith.minimumf", {Opcode::Min}},
      {"arith.maximumf", {Opcode::Max}},
      {"arith.minnumf", {Opcode::FMin}},
      {"arith.maxnumf", {Opcode::FMax}},
      {"arith.andi", {Opcode::And}},
      {"arith.ori", {Opcode::Or}},
      {"arith.xori", {Opcode::Xor}},
      {"arith.extsi", {Opcode::Cast}},
      {"arith.extui", {Opcode::Cast, true}},
      {"arith.trunci", {Opcode::Cast}},
      {"arith.bitcast", {Opcode::Bitcast}},
      {"arith.select", {Opcode::Select}},
      {"math.absf", {Opcode::Abs}},
      {"math.absi", {Opcode::Abs}},
      {"math.floor", {Opcode::Floor}},
      {"math.ceil", {Opcode::Ceil}},
      {"math.roundeven", {Opcode::Round}},
      {"math.trunc", {Opcode::Trunc}},
      {"math.ctpop", {Opcode::Popcount}},
      {"math.log1p", {Opcode::Log1p}},
      {"math.expm1", {Opcode::Expm1}},
      {"math.atan2", {Opcode::Atan2}},
      {"math.fma", {Opcode::Fma}},
      {"math.sqrt", {Opcode::Sqrt}},
      {"math.rsqrt", {Opcode::Rsqrt}},
      {"math.exp", {Opcode::Exp}},
      {"math.log", {Opcode::Log}},
      {"math.log2", {Opcode::Log2}},
      {"math.tanh", {Opcode::Tanh}},
      {"math.erf", {Opcode::Erf}},
      {"math.sin", {Opcode::Sin}},
      {"math.cos", {Opcode::Cos}},
      {"math.powf", {Opcode::Pow}},
      {"tile.floordiv", {Opcode::FloorDiv}},
      {"tile.ceildiv", {Opcode::CeilDiv}},
      {"tile.mod", {Opcode::Mod}},
      {"tile.shl", {Opcode::Shl}},
      {"tile.shr", {Opcode::Shr}},
      {"tile.next_pow2", {Opcode::NextPow2}},
      {"tile.exp2", {Opcode::Exp2}},
      {"tile.cast", {Opcode::Cast}},
  };
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return meaningOf(compare.getPredicate());
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return meaningOf(compare.getPredicate());
  auto found = meanings.find(op->getName().getStringRef());
  if (found == meanings.end())
    return std::nullopt;
  return Meaning{found->second.op, found->second.isUnsigned || op->hasAttr("is_unsigned")};
}

} // namespace

DType dtypeOf(Type type, bool isUnsigned) {
  auto memory = dyn_cast<MemoryType>(type);
  type = memory ? memory.getElement() : getElementTypeOrSelf(type);
  if (type.isInteger(1))
    return DType::Bool;
  if (auto integer = dyn_cast<IntegerType>(type)) {
    const DType first = isUnsigned || integer.isUnsigned() ? DType::U8 : DType::I8;
    return static_cast<DType>(static_cast<unsigned>(first) + llvm::Log2_32(integer.getWidth() / 8));
  }
  if (isa<Float8E4M3FNType>(type))
    return DType::E4M3;
  if (isa<Float8E5M2Type>(type))
    return DType::E5M2;
  if (isa<Float8E8M0FNUType>(type))
    return DType::E8M0;
  if (type.getIntOrFloatBitWidth() == 16)
    return type.isF16() ? DType::F16 : DType::BF16;
  return type.isF32() ? DType::F32 : DType::F64;
}

Type typeOf(DType type, MLIRContext *context) {
  switch (type) {
  case DType::Bool:
    return IntegerType::get(context, 1);
  case DType::F16:
    return Float16Type::get(context);
  case DType::BF16:
    return BFloat16Type::get(context);
  case DType::F32:
    return Float32Type::get(context);
  case DType::F64:
    return Float64Type::get(context);
  case DType::E4M3:
    return Float8E4M3FNType::get(context);
  case DType::E5M2:
    return Float8E5M2Type::get(context);
  case DType::E8M0:
    return Float8E8M0FNUType::get(context);
  default:
    return IntegerType::get(context, 8 * bytesOf(type));
  }
}

Type storageTypeOf(DType type, MLIRContext *context) {
  if (isUnsigned(type))
    return IntegerType::get(context, 8 * bytesOf(type), IntegerType::Unsigned);
  return typeOf(type, context);
}

std::optional<Arithmetic> arithmeticOf(Operation *op) {
  const std::optional<Meaning> meaning = meaningOf(op);
  if (!meaning)
    return std::nullopt;
  const Arithmetic scalar{meaning->op,
                          dtypeOf(op->getOperands().back().getType(), meaning->isUnsigned),
                          dtypeOf(op->getResult(0).getType(), meaning->isUnsigned)};
  // An `i1` is a bool here, so what reads it as a signed number or cuts down to it has no meaning.
  const bool signedBool = scalar.type == DType::Bool && !meaning->isUnsigned &&
                          (isa<arith::ExtSIOp, arith::MinSIOp, arith::MaxSIOp>(op) ||
                           (scalar.op >= Opcode::Lt && scalar.op <= Opcode::Ge));
  if (signedBool || (scalar.op == Opcode::Cast && scalar.result == DType::Bool))
    return std::nullopt;
  return scalar;
}

Arithmetic arithmeticOf(Combiner combiner, Type type) {
  using enum Combiner;
  const DType element = dtypeOf(type, combiner == UMax || combiner == UMin);
  return {combiner == Add                       ? Opcode::Add
          : combiner == Max || combiner == UMax ? Opcode::Max
                                                : Opcode::Min,
          element, element};
}

std::optional<Opcode> opcodeOf(AtomicKind kind) {
  constexpr std::array<std::optional<Opcode>, getMaxEnumValForAtomicKind() + 1> opcodes = {
      Opcode::Add, Opcode::Max, Opcode::Min, std::nullopt, Opcode::And, Opcode::Or, Opcode::Xor};
  return opcodes[static_cast<size_t>(kind)];
}

Bits bitsOf(Attribute constant) {
  if (auto splat = dyn_cast<SplatElementsAttr>(constant))
    constant = splat.getSplatValue<Attribute>();
  if (auto real = dyn_cast<FloatAttr>(constant))
    return real.getValue().bitcastToAPInt().getZExtValue();
  return cast<IntegerAttr>(constant).getValue().getZExtValue();
}

TypedAttr constantOf(Bits bits, Type type) {
  const APInt pattern(type.getIntOrFloatBitWidth(), bits, /*isSigned=*/false,
                      /*implicitTrunc=*/true);
  if (auto real = dyn_cast<FloatType>(type))
    return FloatAttr::get(type, APFloat(real.getFloatSemantics(), pattern));
  return IntegerAttr::get(type, pattern);
}

} // namespace kiln::tile
