// A program while it is being written: its text so far, and what the next statement may use.
#pragma once

#include "test/fuzz/generator/arguments.h"
#include "test/fuzz/generator/random.h"
#include "test/fuzz/generator/range.h"

#include <fmt/ranges.h>

#include <deque>
#include <functional>

namespace kiln::fuzz {

/// An expression that needs no parentheses around it.
struct Value {
  std::string text;
  DType type{};
  Shape shape;
  Range range;
};

struct Variable {
  Value value;
  bool used = false;
  /// Its range holds for every value that it is ever given.
  bool assignable = false;
  /// How much may still be added to it within that range.
  double room = 0;
};

/// An integer whose value the generator knows.
struct Size {
  std::string text;
  int64_t value = 0;
  /// The compiler knows it too.
  bool constant = false;
};

/// The variable of an enclosing grid or loop.
struct Axis {
  std::string name;
  /// The size of a span; zero for a scalar.
  int64_t width = 0;
  Size extent;
  /// No two programs have the same indices along all such axes.
  bool ofGrid = false;

  int64_t steps() const { return width ? (extent.value + width - 1) / width : extent.value; }
};

struct Dimension {
  Size extent;
  /// Set if a program may touch only its own indices, which are those of this axis.
  std::optional<Axis> owner;
};

/// A tensor parameter or a scratch tensor. Its role keeps programs from racing.
struct Buffer {
  enum class Role : uint8_t {
    Readable, ///< Nothing writes it from here on.
    Owned,    ///< The programs of this grid read and write, each its own part.
    Shared,   ///< One statement of this grid writes it, and only later grids may read.
    Hidden,   ///< No further statement may use it.
  };

  TensorArgument argument;
  std::vector<Dimension> dimensions;
  /// Holds for every element at all times.
  Range range;
  Role role = Role::Readable;
  bool isScratch = false, inOut = false;
  /// The tensor whose view it is given too.
  std::string sameAs;

  const std::string &name() const { return argument.name; }
  DType type() const { return argument.type; }
};

/// Where in the program the next statement stands.
struct Context {
  std::vector<Axis> axes;
  /// At most how many programs run it, and how often each does.
  int64_t programs = 1, repeats = 1;
  /// How many `if`s and loops of a program enclose it.
  int depth = 0;
  bool mayBreak = false;
  /// Whether results stay the same on every device when a program ends early.
  bool mayFail = true;
};

class Draft {
public:
  explicit Draft(uint64_t seed);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args &&...args) {
    body.push_back(std::string(indent, ' ') + fmt::format(format, std::forward<Args>(args)...));
  }
  /// Writes `header:` and an indented block. Its variables and its context end with it.
  void block(const std::string &header, const std::function<void()> &contents);
  /// Puts lines in the host code, just before the grid that is being written.
  void hoist(const std::vector<std::string> &lines);
  /// Adds a definition above the kernel, once.
  void prelude(const std::string &definition);
  /// Adds a parameter that is no tensor. `comment` gives its argument, or else it has a default.
  void parameter(const std::string &declaration, const std::string &comment = {});

  std::string newName(std::string_view prefix);
  /// A run-time size with this value.
  Size size(int64_t value);
  /// A number or a `const` parameter with this value.
  Size constant(int64_t value);
  /// Assigns a value to a new variable, which later statements may pick.
  Value define(Value value);

  std::string finish();

  Random random;
  /// The most elements that a tile should have.
  int64_t tileLimit;
  /// If set, random statements favour this type, the shapes of the tensor cores and plain views, so
  /// that the fast paths meet programs that no pipeline resembles.
  std::optional<DType> matrixType;
  Context context;
  std::vector<Variable> variables;
  std::deque<Buffer> buffers;

private:
  std::string declare(const Buffer &buffer);

  std::vector<std::string> preludes, body;
  std::vector<std::string> required, defaulted;
  std::map<int64_t, std::string> sizes;
  size_t indent = 4, gridLine = 0;
  int names = 0;
};

} // namespace kiln::fuzz

template <>
struct fmt::formatter<kiln::fuzz::Value> : formatter<std::string> {
  auto format(const kiln::fuzz::Value &value, format_context &context) const {
    return formatter<std::string>::format(value.text, context);
  }
};
