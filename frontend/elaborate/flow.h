// Turns Python's control flow into `scf`, in one pass.
//
// A statement that leaves early under a run-time condition opens a *guard*: an `scf.if` that is not
// closed at once, so that all that follows goes into its other side.
//
//   if n == 0:           scf.if %nonzero {
//       continue           tile.store ...
//   y[i] = n             }
//
// A guard closes where its exit lands, or with the block it is in. If that is too soon, as when the
// `continue` is two `if`s deep, a code for the exit is yielded and a new guard tests it.
#pragma once

#include "frontend/elaborate/emitter.h"
#include "frontend/elaborate/variables.h"

#include <bitset>

namespace kiln::frontend {

/// How control leaves a statement. `Fail` is a program's failed `assert`.
enum class Exit : uint8_t { None, Continue, Break, Return, Fail };

class Flow {
public:
  using Action = llvm::function_ref<void()>;

  Flow(Emitter &e, Variables &variables) : e(e), variables(variables) {}

  /// Whether control can reach the next statement.
  bool running() const { return status.may(Exit::None); }
  void leave(Exit exit) { status = Status(exit); }
  /// Goes on only where the condition holds, and elsewhere does `last` and leaves.
  void leaveUnless(Value condition, Exit exit, Action last = {});
  /// With a constant condition, only the side that is taken is elaborated.
  void branch(Value condition, Action then, Action otherwise);
  /// The body of a function, where `return` lands.
  void call(Action body);

  size_t guardCount() const { return guards.size(); }
  /// If many guards have opened since there were `count`, replaces them by one. Only variables
  /// survive that, so no object that was made since may be in use.
  void flatten(size_t count);

  /// A loop whose `count` iterations are elaborated one by one.
  void unrolledLoop(ArrayRef<Variable *> assigned, size_t count,
                    llvm::function_ref<void(size_t)> body);

  /// Counts up from `start` to `stop`.
  struct Counter {
    Value start, stop, step;
  };
  using Body = llvm::function_ref<void(Value counter)>;
  /// A run-time loop that may assign the given variables. With no counter it ends only by an exit.
  void loop(ArrayRef<Variable *> assigned, std::optional<Counter> counter, Body body);

  tile::GridOp grid(ArrayRef<Value> counts, llvm::function_ref<void(mlir::ValueRange)> body);

private:
  class Merger;
  class Loop;

  /// The exits that may have been taken, and if there are several, the code of the one that was.
  struct Status {
    explicit Status(Exit exit = Exit::None) { allow(exit, true); }
    bool may(Exit exit) const { return possible[static_cast<size_t>(exit)]; }
    void allow(Exit exit, bool allowed) { possible[static_cast<size_t>(exit)] = allowed; }

    std::bitset<5> possible;
    Value code;
  };

  /// A block that is being filled.
  struct Scope {
    mlir::Block *block = nullptr;
    size_t guards = 0, mark = 0;
  };

  /// A block that is complete but for its terminator, and what running it does.
  struct Path {
    mlir::Block *block = nullptr;
    Changes changes;
    Status status;
  };

  struct Guard {
    Value condition;
    Position position;
    std::vector<mlir::Location> callers;
    Path leaving;
    Scope staying;
  };

  void findAccumulators(ArrayRef<Variable *> assigned, size_t count,
                        llvm::function_ref<void(size_t)> body);
  Scope begin(mlir::Block *block);
  Path end(const Scope &scope);
  Path explore(mlir::Block *block, Action body);
  void openGuard(Value condition, Path leaving, mlir::Block *staying);
  void closeGuards(size_t count);
  /// Runs `body`, whose exits of this kind land at its end.
  void contain(Exit exit, Action body);
  void land(Exit exit);
  /// Guards what follows against the exits that may have been taken.
  void proceed();
  Value codeOf(Exit exit) { return e.constant(static_cast<Bits>(exit), DType::I32); }
  Value codeOf(const Status &status);
  Value took(Value code, Exit exit);

  Emitter &e;
  Variables &variables;
  Status status;
  std::vector<Guard> guards;
  /// The innermost loop is unrolled, so that all of its variables outlive an iteration.
  bool unrolling = false;
  /// Types and padding are being tried out, on IR that will be thrown away.
  bool trial = false;
};

} // namespace kiln::frontend
