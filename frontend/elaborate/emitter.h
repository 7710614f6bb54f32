// Appends ops to a kernel, and knows where in the source it is, for locations and for errors.
#pragma once

#include "dialect/tile/tile.h"
#include "frontend/elaborate/bounds.h"
#include "frontend/elaborate/intervals.h"
#include "frontend/elaborate/object.h"
#include "frontend/parse/diagnostics.h"

#include <llvm/Support/StringSaver.h>

namespace kiln::frontend {

/// Which code is being elaborated.
enum class Stage : uint8_t { TopLevel, Host, Program };

class Emitter {
public:
  Emitter(mlir::MLIRContext &context, Diagnostics::Sources sources, StringRef name, Position start);

  /// Removes what nothing uses, and hands over the module.
  mlir::OwningOpRef<mlir::ModuleOp> finish();

  // Errors

  template <class... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, const Args &...args) const {
    raise(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  /// Throws an error at the current position, with a note at its cause if that is given.
  [[noreturn]] void raise(StringRef message, Position cause = {}, StringRef note = {}) const;
  [[noreturn]] void raiseAt(mlir::Location where, StringRef message) const;
  /// The current position, inside the calls that are being inlined.
  mlir::Location location() const;
  /// Counts work against the limit on steps.
  void spend(size_t count = 1);

  // Blocks. Ops go to the end of the innermost open one, which joins its op only when complete.

  mlir::Block *newBlock();
  void enter(mlir::Block *block);
  void leave();
  mlir::Block *block() const { return open.back(); }
  /// Whether what is emitted now runs unconditionally on the host.
  bool atRoot() const { return open.size() == 1; }
  /// Whether everything of an object that is in the IR may be used here.
  bool canSee(const Object &object);
  bool canSee(Value value) const;
  /// Of values that may be used here, or are null, the one whose block closes first.
  Value innermost(ArrayRef<Value> values) const;

  // Ops

  template <class Op, class... Args>
  Op create(Args &&...args) {
    mlir::OperationState state(location(), Op::getOperationName());
    Op::build(builder, state, std::forward<Args>(args)...);
    return mlir::cast<Op>(insert(state));
  }
  /// Makes an op whose regions are the given blocks.
  mlir::Operation *createAround(StringRef name, mlir::ValueRange operands, mlir::TypeRange results,
                                ArrayRef<mlir::Block *> bodies);
  Value constant(Bits bits, DType type);
  Value integer(int64_t value) { return constant(value, DType::I64); }
  Value smCount();
  /// One elementwise op on operands of one shape. Scalars are folded, and computed only once.
  Value compute(Arithmetic arithmetic, ArrayRef<Value> operands);
  /// `compute` on two `i64`.
  Value compute(Opcode op, Value a, Value b);
  Value negation(Value condition);
  Value broadcast(Value source, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape);
  /// Refuses a shape past the limits.
  mlir::Type typeOf(DType type, ArrayRef<int64_t> shape = {}) const;
  mlir::Type memoryTypeOf(DType type, size_t rank) const;

  // Objects

  Tuple tuple(std::vector<Object> items);
  StringRef save(StringRef text);

  mlir::OpBuilder builder;
  Position position;
  /// The location of each call that is being inlined, outermost first.
  std::vector<mlir::Location> callers;
  Stage stage = Stage::TopLevel;
  /// The prelude is part of the language: its ops and errors belong to the line that called it.
  bool inPrelude = false;
  /// The hint of the enclosing loop.
  std::optional<int64_t> stages;
  Bounds bounds;
  Intervals intervals;
  /// The selects that `cut` has made, each with the key of its edge.
  llvm::DenseMap<Value, size_t> cuts;
  /// Counts against the limit on operations.
  int64_t operations = 0;

private:
  mlir::Operation *insert(const mlir::OperationState &state);
  Value simplify(Arithmetic arithmetic, ArrayRef<Value> operands);
  Value createArithmetic(Arithmetic arithmetic, ArrayRef<Value> operands);

  Diagnostics::Sources sources;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  tile::KernelOp kernel;
  std::vector<mlir::Block *> open;
  /// Constants stand once each at the top of the kernel.
  llvm::DenseMap<mlir::Attribute, Value> constants;
  mlir::Operation *lastConstant = nullptr;
  Value multiprocessors;
  llvm::DenseMap<std::tuple<unsigned, Value, Value, Value>, Value> scalars;
  llvm::BumpPtrAllocator allocator;
  int64_t steps = 0;
};

} // namespace kiln::frontend
