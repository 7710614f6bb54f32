#include "frontend/elaborate/attributes.h"

#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/elaborate/suggestions.h"

#include <cmath>

namespace kiln::frontend {
namespace {

/// The greatest or the least finite value of a type.
Number limitOf(DType type, bool greatest) {
  const Bits infinite = fromDouble(greatest ? INFINITY : type == DType::E8M0 ? 0 : -INFINITY, type);
  if (type == DType::Bool)
    return Number::boolean(greatest);
  // Other types saturate, and the largest float lies just below infinity.
  return Number::of(isFloat(type) && !isFp8(type) ? infinite - 1 : infinite, type);
}

std::optional<Object> ofType(DType type, StringRef name) {
  if (name == "itemsize")
    return Number::integer(bytesOf(type));
  if (name == "min" || name == "max")
    return limitOf(type, name == "max");
  if (name == "kind")
    return StringRef(isFloat(type) ? "f" : isSigned(type) ? "i" : isUnsigned(type) ? "u" : "b");
  return std::nullopt;
}

std::optional<Object> ofSpan(Emitter &e, const Span &span, StringRef name) {
  if (name == "start")
    return sizeObject(span.start);
  if (name == "stop")
    return sizeObject(stopOf(e, span));
  if (name == "size")
    return Number::integer(span.size);
  if (name == "valid")
    return validOf(e, span);
  return std::nullopt;
}

std::vector<Object> extentsOf(const Object &array) {
  std::vector<Object> extents;
  if (const auto *tensor = array.as<Tensor>())
    llvm::append_range(extents, llvm::map_range(tensor->extents(), sizeObject));
  else if (const auto *tile = array.as<Tile>())
    llvm::append_range(extents, llvm::map_range(tile->shape(), Number::integer));
  else if (const auto *span = array.as<Span>())
    extents.emplace_back(Number::integer(span->size));
  return extents;
}

std::optional<Object> ofArray(Emitter &e, const Object &array, StringRef name) {
  const auto *tensor = array.as<Tensor>();
  if (name == "shape")
    return e.tuple(extentsOf(array));
  if (name == "ndim")
    return Number::integer(std::ssize(extentsOf(array)));
  if (name == "dtype")
    return tensor ? tensor->dtype() : commonType(e, array);
  if (name == "T" && tensor)
    e.error("a tensor has no .T; transpose the tile, as in {}[n, k].T", tensor->name);
  if (name == "T")
    return permute(e, toTile(e, array), {});
  return std::nullopt;
}

[[noreturn]] void refuse(Emitter &e, const Object &object, StringRef name, bool isFunction) {
  SmallVector<StringRef> known;
  if (object.is<DType>())
    known = {"itemsize", "kind", "min", "max"};
  if (object.is<Span>())
    known = {"start", "stop", "size", "valid"};
  if (isNumeric(object) || object.is<Tensor>())
    known.append({"shape", "ndim", "dtype"});

  std::string remedy = didYouMean(name, known);
  if (isNumeric(object) && isFunction)
    remedy = fmt::format("; write {}(x, ...)", name);
  else if (const std::string other = counterpartOf(name); isNumeric(object) && !other.empty())
    remedy = "; " + other;
  else if (remedy.empty() && !known.empty())
    remedy = fmt::format("; it has {}", fmt::join(known, ", "));
  e.error("{} has no attribute '{}'{}", object, name, remedy);
}

} // namespace

Object attribute(Emitter &e, const Object &object, StringRef name, bool isFunction) {
  std::optional<Object> found;
  if (const auto *type = object.as<DType>())
    found = ofType(*type, name);
  if (const auto *span = object.as<Span>())
    found = ofSpan(e, *span, name);
  if (!found && (isNumeric(object) || object.is<Tensor>()))
    found = ofArray(e, object, name);
  if (!found)
    refuse(e, object, name, isFunction);
  return *found;
}

Object length(Emitter &e, const Object &object) {
  if (const auto *tuple = object.as<Tuple>())
    return Number::integer(std::ssize(tuple->items()));
  if (const auto *range = object.as<Range>())
    return sizeObject(e.compute(Opcode::Max, lengthOf(e, *range), e.integer(0)));
  const std::vector<Object> extents = extentsOf(object);
  if (extents.empty())
    e.error("{} has no length", object);
  return extents.front();
}

} // namespace kiln::frontend
