// Random types, shapes and operands, and the conversions that make an operand fit a statement.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

DType anyType(Draft &draft);
/// Neither `bool` nor fp8.
DType numberType(Draft &draft);
/// An extent for a tile, from 1 to `limit`.
int64_t anyWidth(Draft &draft, int64_t limit);
size_t anyRank(Draft &draft);
/// Favours the widths of the enclosing spans.
Shape anyShape(Draft &draft, size_t rank);
Shape broadcast(Shape a, Shape b);

/// Nothing if the value is inexact and devices could then differ without bound.
std::optional<Value> tryCast(const Value &value, DType type);
/// For an exact value.
Value cast(const Value &value, DType type);
/// The value in a type that has arithmetic.
Value numeric(const Value &value);
/// Whole numbers up to `smallBound` that depend on an exact value.
Value small(const Value &value, DType type);
/// The value in a type with arithmetic, and of bounded range if that is a float.
Value tame(const Value &value, DType type);
Value broadcastTo(const Value &value, const Shape &shape);
/// The 4-bit numbers in a tile of bytes, in some format that the type holds.
Value unpacked(Draft &draft, Value bytes, DType type);
/// A number up to `smallBound` that fits the type.
std::string literal(Draft &draft, DType type);

enum class Need : uint8_t { Any, Exact };

/// A variable, most likely a recent one, or else a new load.
Value pick(Draft &draft, Need need, size_t leastRank = 0);
/// A value that broadcasts to a shape.
Value operand(Draft &draft, const Shape &shape, Need need = Need::Exact);
/// A `bool` value that broadcasts to a shape.
Value condition(Draft &draft, const Shape &shape);
/// An `i64` scalar from 0 to `most`.
std::string count(Draft &draft, int64_t most);

/// `pattern` with `{0}`, `{1}`, ... replaced, at times by way of a helper or a lambda.
std::string apply(Draft &draft, const std::string &pattern,
                  const std::vector<std::string> &operands);

} // namespace kiln::fuzz
