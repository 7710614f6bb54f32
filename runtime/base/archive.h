// Turns plain data into bytes and back: numbers, standard containers, variants, optionals, and
// structs of those. Structs are taken apart field by field, so a new field cannot be forgotten.
// The bytes describe nothing, so their reader must have the same declarations.
#pragma once

#include "runtime/base/error.h"

#include <optional>
#include <ranges>
#include <string>
#include <variant>

namespace kiln::archive {

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept Choice = requires { std::variant_size<T>::value; };

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wc++26-extensions"
void forEachField(auto &record, auto visit) {
  auto &[... fields] = record;
  (visit(fields), ...);
}
#pragma clang diagnostic pop

template <class T>
void write(std::string &bytes, const T &value) {
  const auto writePart = [&](const auto &part) { write(bytes, part); };
  if constexpr (Number<T>) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
  } else if constexpr (Choice<T>) {
    writePart(value.index());
    std::visit(writePart, value);
  } else if constexpr (Optional<T>) {
    writePart(value.has_value());
    if (value)
      writePart(*value);
  } else if constexpr (std::ranges::range<T> && !std::is_aggregate_v<T>) {
    writePart(value.size());
    for (const auto &element : value)
      writePart(element);
  } else {
    forEachField(value, writePart);
  }
}

/// The form in which a container's element can be filled in: a map's key is not constant.
template <class T>
struct Element {
  using Type = T;
};
template <class Key, class Value>
struct Element<std::pair<const Key, Value>> {
  using Type = std::pair<Key, Value>;
};

template <class T>
T read(std::string_view &bytes);

template <class T, size_t Index = 0>
T readAlternative(std::string_view &bytes, size_t index) {
  if constexpr (Index == std::variant_size_v<T>)
    fail("the archive is damaged");
  else if (index == Index)
    return T(std::in_place_index<Index>, read<std::variant_alternative_t<Index, T>>(bytes));
  else
    return readAlternative<T, Index + 1>(bytes, index);
}

template <class T>
T read(std::string_view &bytes) {
  T value{};
  if constexpr (Number<T>) {
    if (bytes.size() < sizeof value)
      fail("the archive is truncated");
    bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (Choice<T>) {
    value = readAlternative<T>(bytes, read<size_t>(bytes));
  } else if constexpr (Optional<T>) {
    if (read<bool>(bytes))
      value = read<typename T::value_type>(bytes);
  } else if constexpr (std::ranges::range<T> && !std::is_aggregate_v<T>) {
    for (auto count = read<size_t>(bytes); count > 0; --count)
      value.insert(value.end(), read<typename Element<typename T::value_type>::Type>(bytes));
  } else {
    forEachField(value, [&]<class Field>(Field &field) { field = read<Field>(bytes); });
  }
  return value;
}

std::string save(const auto &...values) {
  std::string bytes;
  (write(bytes, values), ...);
  return bytes;
}

template <class T>
T load(std::string_view bytes) {
  return read<T>(bytes);
}

} // namespace kiln::archive
