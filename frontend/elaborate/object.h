// What an expression stands for while a kernel is elaborated. Only tiles, and the scalars inside
// spans, ranges and tensors, exist in the IR. Objects are immutable and cheap to copy.
#pragma once

#include "frontend/padding/edge.h"
#include "frontend/parse/ast.h"

#include <llvm/ADT/STLFunctionalExtras.h>
#include <mlir/IR/Value.h>

#include <variant>

namespace kiln::frontend {

using llvm::SmallVector;
using mlir::Value;
using Shape = SmallVector<int64_t>;

struct Builtin;
struct Frame;
struct Object;

/// A tile or a scalar with a type of its own.
struct Tile {
  Value value;
  DType dtype{};
  Padding padding;
  /// Stands for a literal that a loop carries, while the type it will meet is being found out.
  bool untyped = false;
  /// If branches that assign only literals made it, those: it may still take a type that they fit.
  std::shared_ptr<const std::vector<Number>> literals;

  ArrayRef<int64_t> shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  bool operator==(const Tile &other) const { return value == other.value && dtype == other.dtype; }
};

struct Span {
  Value start;
  /// Null if it has none. It may lie beyond `start + size`.
  Value stop;
  int64_t size = 0;
  /// If it was moved together with its stop, the start and the stop that it had at first.
  Value firstStart, firstStop;

  /// A span that stops after as many positions, and is known at least as widely.
  Span unmoved() const { return firstStop ? Span{firstStart, firstStop, size} : *this; }
  bool operator==(const Span &) const = default;
};

/// The elements that a constant slice takes along one axis.
struct Picked {
  int64_t start = 0, step = 1, count = 0;
};

struct Tensor {
  Value memory;
  StringRef name;
  bool writable = false;

  DType dtype() const;
  mlir::OperandRange extents() const;
  bool operator==(const Tensor &) const = default;
};

/// `range(...)`, or `tiles(...)`, whose step is the size of its spans.
struct Range {
  Value start, stop, step;
  bool yieldsSpans = false;
  bool reversed = false;
  std::optional<int64_t> stages;

  bool operator==(const Range &) const = default;
};

/// A tuple or a list. `Emitter::tuple` makes one.
struct Tuple {
  std::shared_ptr<const std::vector<Object>> shared;
  /// How many items it holds at any depth, and how deep.
  int32_t weight = 0, depth = 0;

  ArrayRef<Object> items() const;
  bool operator==(const Tuple &other) const;
};

/// Start, stop and step.
struct Slice {
  Tuple parts;
  bool operator==(const Slice &) const = default;
};

/// Index tiles that are paired element by element.
struct Zip {
  Tuple parts;
  bool operator==(const Zip &) const = default;
};

/// An f-string with run-time values in it.
struct Text {
  Tuple parts;
  bool operator==(const Text &) const = default;
};

struct Grid {
  /// A `Range` for each axis.
  Tuple parts;
  std::optional<int64_t> warps, cluster;
  std::optional<bool> persistent, overlap;
  std::optional<int64_t> split;

  bool operator==(const Grid &) const = default;
};

/// A tensor and its subscripts, as the first argument of `load`, `store` or an atomic.
struct Place {
  Tensor tensor;
  Tuple parts;
  bool operator==(const Place &) const = default;
};

struct Closure {
  const Function *function = nullptr;
  /// Where it was defined.
  Frame *frame = nullptr;
  /// The values of the defaults, in order. Empty for a kernel, whose signature has them.
  Tuple defaults;

  bool operator==(const Closure &) const = default;
};

struct None {
  bool operator==(const None &) const = default;
};

struct Ellipsis {
  bool operator==(const Ellipsis &) const = default;
};

struct Object : std::variant<None, Ellipsis, Number, StringRef, DType, Tile, Span, Tensor, Range,
                             Tuple, Slice, Zip, Text, Grid, Place, Closure, const Builtin *> {
  using variant::variant;
  // Defined once, since each would otherwise be compiled for all alternatives in every file.
  Object();
  Object(const Object &other);
  Object(Object &&other) noexcept;
  Object &operator=(const Object &other);
  Object &operator=(Object &&other) noexcept;
  ~Object();

  template <class T>
  const T *as() const {
    return std::get_if<T>(this);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(*this);
  }
  /// Whether the two are known to be the same without running the kernel.
  bool operator==(const Object &other) const;
};

inline ArrayRef<Object> Tuple::items() const {
  return shared ? ArrayRef(*shared) : ArrayRef<Object>();
}

/// The tuple that an object is or wraps, if any.
const Tuple *partsOf(const Object &object);

/// Whether `test` holds for an object or for anything inside it.
bool anyWithin(const Object &object, llvm::function_ref<bool(const Object &)> test);

/// A number, a tile or a span.
bool isNumeric(const Object &object);
/// A number, or a tile with no axes.
bool isScalar(const Object &object);
/// Whether it is, or holds, a tile that is no scalar.
bool hasAxes(const Object &object);

/// The bits of a scalar that is a constant.
std::optional<Bits> bitsOf(Value value);
/// The value of an `i64` that is a constant.
std::optional<int64_t> integerOf(Value value);
/// The value of a number, or of a typed scalar that is a constant.
std::optional<Number> constantOf(const Object &object);
/// An `i64` as a number if it is a constant, and else as a scalar.
Object sizeObject(Value value);
/// Likewise for an `i1`.
Object truthOf(Value condition);

/// A constant as `print` shows it.
std::string spell(Number number);
/// What an error calls an object: `f32[128, 64]`, `a span of 64`, `the number 3`.
std::string describe(const Object &object);

} // namespace kiln::frontend

template <>
struct fmt::formatter<kiln::frontend::Object> : fmt::formatter<std::string_view> {
  auto format(const kiln::frontend::Object &object, format_context &context) const {
    return formatter<std::string_view>::format(describe(object), context);
  }
};
