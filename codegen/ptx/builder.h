// A small typed builder over the LLVM dialect, so that code generation reads like the arithmetic
// it emits. Addresses are integers: `i32` in shared memory and `i64` in global memory.
#pragma once

#include "runtime/base/numbers.h"

#include <mlir/IR/Builders.h>

#include <optional>

namespace kiln::codegen {

class Builder;

/// One register of one thread. Comparisons are signed; `/`, `%` and `>>` are unsigned.
struct Val {
  mlir::Value value;
  Builder *builder = nullptr;

  mlir::Type type() const { return value.getType(); }
  unsigned width() const { return type().getIntOrFloatBitWidth(); }
  bool isSet() const { return static_cast<bool>(value); }
  bool sameAs(Val other) const { return value == other.value; }
  /// The value of an integer constant, sign-extended.
  std::optional<int64_t> constant() const;
  /// The constant of the same type with these bits.
  Val like(int64_t bits) const;
};
using Vals = llvm::SmallVector<Val>;

enum class Binary : uint8_t {
  Add,
  Sub,
  Mul,
  UDiv,
  URem,
  SDiv,
  SRem,
  And,
  Or,
  Xor,
  Shl,
  LShr,
  AShr,
  FAdd,
  FSub,
  FMul,
  FDiv
};
/// Float comparisons are false for NaN, except `FNe`.
enum class Compare : uint8_t {
  Eq,
  Ne,
  Lt,
  Le,
  Gt,
  Ge,
  ULt,
  ULe,
  UGt,
  UGe,
  FEq,
  FNe,
  FLt,
  FLe,
  FGt,
  FGe
};
enum class Cast : uint8_t { Bits, Trunc, ZExt, SExt, FTrunc, FExt, FromSigned, FromUnsigned };

/// What one `$` of an inline PTX template stands for.
struct Operand {
  enum class Role : uint8_t { In, Out, InOut };

  Operand(Val value) : values{value} {}
  Operand(Role role, llvm::ArrayRef<Val> values, bool braces)
      : role(role), values(values), braces(braces) {}

  Role role = Role::In;
  Vals values;
  bool braces = false;
};

/// `{a, b, c}`
inline Operand list(llvm::ArrayRef<Val> values) { return {Operand::Role::In, values, true}; }
/// Registers that the instruction changes. Their new values are results.
inline Operand updated(llvm::ArrayRef<Val> values, bool braces = true) {
  return {Operand::Role::InOut, values, braces};
}

class Builder {
public:
  explicit Builder(mlir::MLIRContext *context);

  const mlir::Type i1, i8, i16, i32, i64, f16, bf16, f32, f64;
  /// The register type of an element: fp8 is held as `i8`.
  mlir::Type typeOf(DType type);
  mlir::Type integer(unsigned width) { return ir.getIntegerType(width); }

  Val wrap(mlir::Value value) { return {value, this}; }
  Val constant(mlir::Type type, Bits bits);
  Val real(mlir::Type type, double value);
  Val int32(int64_t value) { return constant(i32, value); }
  Val int64(int64_t value) { return constant(i64, value); }
  Val boolean(bool value) { return constant(i1, value); }
  Val undefined(mlir::Type type);

  Val binary(Binary op, Val a, Val b);
  Val compare(Compare op, Val a, Val b);
  Val cast(Cast op, Val value, mlir::Type type);
  /// An integer at another width.
  Val resize(Val value, mlir::Type type, bool isSigned = false);
  Val select(Val condition, Val a, Val b);
  Val negate(Val real);
  /// Elements as one LLVM vector, lowest first, and back.
  Val vector(llvm::ArrayRef<Val> elements);
  Vals elements(Val vector);

  /// An LLVM intrinsic. Its result has the first argument's type unless another is given.
  Val intrinsic(llvm::StringRef name, llvm::ArrayRef<Val> arguments, mlir::Type result = {});
  /// A function of libdevice whose result has its first argument's type.
  Val library(llvm::StringRef name, llvm::ArrayRef<Val> arguments);

  /// `count` results of an instruction, in braces if asked.
  Operand result(mlir::Type type, int64_t count = 1, bool braces = false);
  /// Inline PTX that keeps its place among other such code, and runs where `guard` holds. Each `$`
  /// takes the next operand; operands left over are only tied to it. Gives the results in order.
  Vals ptx(llvm::StringRef text, llvm::ArrayRef<Operand> operands = {}, Val guard = {});
  /// A special register, such as `ctaid.x`.
  Val special(llvm::StringRef name);
  /// The thread's number, read anew: nothing that followed from an earlier reading is reused.
  Val threadAnew();
  /// Keeps ptxas from moving any instruction across this point, and has `after` computed before it.
  void keepOrder(llvm::ArrayRef<Val> after = {});
  /// Emits parts in turn, and moves the block's earlier arithmetic to the first part that needs it.
  /// The ordered instructions that give `late` move too, as far as the second part. Each part has
  /// to emit something.
  void inParts(size_t count, llvm::ArrayRef<Val> late, llvm::function_ref<void(size_t)> emit);
  /// Inline PTX with one result, its first `$`, and no other effect.
  Val purePtx(llvm::StringRef text, mlir::Type type, llvm::ArrayRef<Val> arguments = {});
  /// The operand of an access with `L2::cache_hint`, for a priority such as `evict_first`.
  Val l2Policy(llvm::StringRef priority);

  /// A mutable register, which LLVM turns back into SSA form.
  Val variable(Val initial);
  Val get(Val variable, mlir::Type type);
  void set(Val variable, Val value);

  using Body = llvm::function_ref<Vals()>;
  Vals ifElse(Val condition, Body whenTrue, Body whenFalse);
  void when(Val condition, llvm::function_ref<void()> body);
  /// Runs `test` on the state, which gives a condition and then values. While the condition holds,
  /// `advance` makes the next state from those; at the end they are the results.
  using Step = llvm::function_ref<Vals(llvm::ArrayRef<Val>)>;
  Vals repeat(llvm::ArrayRef<Val> state, Step test, Step advance);
  /// The same where the values are the next state.
  Vals doWhile(llvm::ArrayRef<Val> state, Step body);

  /// Later ops belong to this source line, or to the innermost of a chain of calls.
  void at(mlir::Location where);

  /// Whether the float products and sums made from now on may fuse with each other.
  bool fuses = true;
  mlir::OpBuilder ir;
  mlir::Location loc;

private:
  Vals inlinePtx(std::string text, llvm::ArrayRef<Operand> operands, bool ordered);
  mlir::Block *newBlock();
  Vals jump(mlir::Block *target, llvm::ArrayRef<Val> values);
};

#define KILN_OPERATOR(symbol, method, op)                                                          \
  inline Val operator symbol(Val a, Val b) { return a.builder->method(op, a, b); }                 \
  inline Val operator symbol(Val a, int64_t b) { return a symbol a.like(b); }
KILN_OPERATOR(+, binary, Binary::Add)
KILN_OPERATOR(-, binary, Binary::Sub)
KILN_OPERATOR(*, binary, Binary::Mul)
KILN_OPERATOR(/, binary, Binary::UDiv)
KILN_OPERATOR(%, binary, Binary::URem)
KILN_OPERATOR(&, binary, Binary::And)
KILN_OPERATOR(|, binary, Binary::Or)
KILN_OPERATOR(^, binary, Binary::Xor)
KILN_OPERATOR(<<, binary, Binary::Shl)
KILN_OPERATOR(>>, binary, Binary::LShr)
KILN_OPERATOR(==, compare, Compare::Eq)
KILN_OPERATOR(!=, compare, Compare::Ne)
KILN_OPERATOR(<, compare, Compare::Lt)
KILN_OPERATOR(>, compare, Compare::Gt)
KILN_OPERATOR(>=, compare, Compare::Ge)
#undef KILN_OPERATOR

/// Whether `0 <= index < limit`, for a limit that is not negative.
inline Val below(Val index, Val limit) {
  return index.builder->compare(Compare::ULt, index, limit);
}

} // namespace kiln::codegen
