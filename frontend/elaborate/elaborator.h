// Runs a kernel's source at compile time. Whatever is constant is computed, helpers are inlined,
// and what is left is emitted as the `tile` dialect.
#pragma once

#include "frontend/elaborate/arguments.h"
#include "frontend/elaborate/flow.h"
#include "frontend/parse/files.h"

namespace kiln::frontend {

class Elaborator {
public:
  /// Runs the top level of every file. `name` and `position` are those of the `tile.kernel`.
  Elaborator(const Files &files, mlir::MLIRContext &context, StringRef name, Position position);

  /// Of every kernel in every file.
  llvm::DenseMap<const Function *, Signature> signatures();
  mlir::OwningOpRef<mlir::ModuleOp> kernel(const Function &function, const Instance &instance);

private:
  class SignatureReader;
  class KernelCall;

  /// Moves to a place in the source, one level deeper, for as long as it lives.
  class Visit {
  public:
    Visit(Elaborator &elaborator, Position position);
    Visit(const Visit &) = delete;
    Visit &operator=(const Visit &) = delete;
    ~Visit();

  private:
    Elaborator &elaborator;
    Position outer;
  };

  // Names and kernels: elaborator.cpp
  /// Whether every file sees a function of this name.
  bool isBuiltIn(StringRef name) const;
  const Variable *find(StringRef name) const;
  Object lookup(StringRef name);
  [[noreturn]] void refuseName(StringRef name) const;
  void assign(StringRef name, Object value);
  void import(const Statement &statement);
  Object objectOf(const Literal &literal);
  /// The value of an `auto` constant, under the name that an `Instance` has for it.
  Object chosen(const std::string &name);
  Value evaluate(const SizeExpr &size, llvm::function_ref<Object(StringRef)> valueOf);

  // expressions.cpp
  Object evaluate(const Expression &expression);
  /// Appends the value of an expression, or the items of a starred one.
  void evaluateInto(const Expression &expression, std::vector<Object> &items);
  Value condition(const Expression &expression);
  Object choose(Value condition, llvm::function_ref<Object()> a, llvm::function_ref<Object()> b);
  Object logical(const Expression &expression, bool truthOnly);
  Object comparison(const Expression &expression, size_t step, const Object &left);
  Object comprehension(const Expression &expression);
  Tuple subscripts(const Expression &expression);
  Object item(const Object &base, const Expression &index);

  // operators.cpp
  Object unary(StringRef spelling, const Object &x);
  Object binary(StringRef spelling, const Object &a, const Object &b, ArrayRef<StringRef> texts);
  Object compare(StringRef spelling, const Object &a, const Object &b);
  Object power(const Object &base, const Object &exponent);
  Object floorDivide(const Object &a, const Object &b);

  // calls.cpp
  Closure close(const Function &function);
  Object call(const Expression &expression);
  Object call(const Object &callee, const Arguments &arguments);
  Object callHelper(const Closure &closure, const Arguments &arguments);
  Object callKernel(const Closure &closure, const Arguments &arguments);
  Object callPrelude(StringRef name, std::vector<Object> arguments);
  /// Inlines a function whose parameters are already in `callee`.
  Object inlineCall(Frame &callee);
  Object runBody(Frame &callee);

  // statements.cpp
  void execute(ArrayRef<Statement> block);
  void execute(const Statement &statement);
  void assign(const Expression &target, const Object &value);
  void update(const Statement &statement);
  void leave(const Statement &statement);
  void check(const Statement &statement);
  void forLoop(const Statement &statement);
  void rangeLoop(const Statement &statement, Range range);
  void gridLoop(const Statement &statement, const Grid &grid);
  void whileLoop(const Statement &statement);
  SmallVector<Variable *> assignedIn(const Statement &loop);

  const Files &files;
  Emitter e;
  Variables variables;
  Flow flow{e, variables};
  Frame *frame = nullptr;
  const File *file = nullptr;
  llvm::DenseMap<const File *, Frame *> topLevels;
  /// The frame that each kernel was defined in.
  llvm::MapVector<const Function *, Frame *> kernels;
  int64_t depth = 0, calls = 0;
  /// What is being elaborated, the constants that it leaves open, and the calls of each kernel.
  const Instance *wanted = nullptr;
  std::vector<StringRef> open;
  llvm::StringMap<int64_t> kernelCalls;
  /// The innermost loop is a grid.
  bool directlyInGrid = false;
};

} // namespace kiln::frontend
