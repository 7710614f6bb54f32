#include "frontend/elaborate/object.h"

#include "dialect/tile/scalar.h"
#include "dialect/tile/tile.h"
#include "frontend/elaborate/builtins.h"

namespace kiln::frontend {
namespace {

struct Describer {
  std::string operator()(None) const { return "None"; }
  std::string operator()(Ellipsis) const { return "'...'"; }
  std::string operator()(Number number) const { return spell(number); }
  std::string operator()(StringRef text) const {
    return fmt::format("\"{}\"", text.take_front(60));
  }
  std::string operator()(DType type) const { return fmt::format("the type {}", nameOf(type)); }
  std::string operator()(const Tile &tile) const {
    return tile.rank() == 0 ? fmt::format("a scalar {}", nameOf(tile.dtype))
                            : fmt::format("{}{}", nameOf(tile.dtype), tile.shape());
  }
  std::string operator()(const Span &span) const {
    return fmt::format("a span of {}{}", span.size, span.stop ? "" : " with no stop");
  }
  std::string operator()(const Tensor &tensor) const {
    return fmt::format("the tensor '{}'", tensor.name);
  }
  std::string operator()(const Range &range) const {
    return range.yieldsSpans ? "tiles(...)" : "range(...)";
  }
  std::string operator()(const Tuple &tuple) const {
    constexpr int longest = 8;
    if (tuple.weight > longest)
      return fmt::format("a tuple of {}", tuple.items().size());
    return fmt::format("({}{})", fmt::join(tuple.items(), ", "),
                       tuple.items().size() == 1 ? "," : "");
  }
  std::string operator()(const Slice &) const { return "a slice"; }
  std::string operator()(const Zip &) const { return "zip(...)"; }
  std::string operator()(const Text &) const { return "an f-string with run-time values"; }
  std::string operator()(const Grid &) const { return "grid(...)"; }
  std::string operator()(const Place &place) const { return (*this)(place.tensor); }
  std::string operator()(const Closure &closure) const {
    return fmt::format("the {} '{}'", closure.function->isKernel ? "kernel" : "function",
                       closure.function->name);
  }
  std::string operator()(const Builtin *builtin) const {
    return fmt::format("the function '{}'", builtin->name);
  }
};

} // namespace

ArrayRef<int64_t> Tile::shape() const { return tile::shapeOf(value); }

DType Tensor::dtype() const { return tile::dtypeOf(memory.getType()); }

mlir::OperandRange Tensor::extents() const { return tile::extentsOf(memory); }

bool Tuple::operator==(const Tuple &other) const {
  return shared == other.shared || llvm::equal(items(), other.items());
}

Object::Object() = default;
Object::Object(const Object &other) = default;
Object::Object(Object &&other) noexcept = default;
Object &Object::operator=(const Object &other) = default;
Object &Object::operator=(Object &&other) noexcept = default;
Object::~Object() = default;

bool Object::operator==(const Object &other) const {
  return static_cast<const variant &>(*this) == static_cast<const variant &>(other);
}

const Tuple *partsOf(const Object &object) {
  if (const auto *closure = object.as<Closure>())
    return &closure->defaults;
  return std::visit(
      [&](const auto &alternative) {
        if constexpr (requires { alternative.parts; })
          return &alternative.parts;
        else
          return object.as<Tuple>();
      },
      object);
}

bool anyWithin(const Object &object, llvm::function_ref<bool(const Object &)> test) {
  const Tuple *parts = partsOf(object);
  return test(object) || (parts && llvm::any_of(parts->items(), [&](const Object &item) {
                            return anyWithin(item, test);
                          }));
}

bool isNumeric(const Object &object) {
  return object.is<Number>() || object.is<Tile>() || object.is<Span>();
}

bool isScalar(const Object &object) {
  return object.is<Number>() || (object.is<Tile>() && object.as<Tile>()->rank() == 0);
}

bool hasAxes(const Object &object) {
  return anyWithin(object, [](const Object &part) { return part.is<Tile>() && !isScalar(part); });
}

std::optional<Bits> bitsOf(Value value) {
  auto constant = value.getDefiningOp<mlir::arith::ConstantOp>();
  return constant ? std::optional(tile::bitsOf(constant.getValue())) : std::nullopt;
}

std::optional<int64_t> integerOf(Value value) { return bitsOf(value); }

std::optional<Number> constantOf(const Object &object) {
  if (const auto *number = object.as<Number>())
    return *number;
  const auto *scalar = object.as<Tile>();
  const std::optional<Bits> bits = scalar ? bitsOf(scalar->value) : std::nullopt;
  return bits ? std::optional(Number::of(*bits, scalar->dtype)) : std::nullopt;
}

Object sizeObject(Value value) {
  if (const std::optional<int64_t> constant = integerOf(value))
    return Number::integer(*constant);
  return Tile{value, DType::I64};
}

Object truthOf(Value condition) {
  if (const std::optional<Bits> holds = bitsOf(condition))
    return Number::boolean(*holds != 0);
  return Tile{condition, DType::Bool};
}

std::string spell(Number number) {
  if (number.type == DType::Bool)
    return number.bits ? "True" : "False";
  if (number.type != DType::F64)
    return number.type == DType::U64 ? std::to_string(number.bits)
                                     : std::to_string(static_cast<int64_t>(number.bits));
  const std::string text = fmt::format("{}", std::bit_cast<double>(number.bits));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string describe(const Object &object) { return std::visit(Describer(), object); }

} // namespace kiln::frontend
