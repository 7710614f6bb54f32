#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <type_traits>

namespace kiln {

/// A vector of at most `Capacity` plain values that never allocates, for the path of a launch.
template <class T, size_t Capacity>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

public:
  using value_type = T;

  InlineVector() {} // NOLINT(modernize-use-equals-default): leaves the storage untouched
  explicit InlineVector(size_t size, const T &value = T()) : count(size) {
    assert(size <= Capacity);
    std::uninitialized_fill_n(items, size, value);
  }
  InlineVector(std::span<const T> values) : count(values.size()) {
    assert(count <= Capacity);
    std::uninitialized_copy(values.begin(), values.end(), items);
  }
  InlineVector(std::initializer_list<T> values) : InlineVector(std::span<const T>(values)) {}

  template <class Value = T>
  void push_back(const Value &value) {
    assert(count < Capacity);
    std::construct_at(items + count++, value);
  }

  void truncate(const T *newEnd) { count = newEnd - items; }

  size_t size() const { return count; }
  bool empty() const { return count == 0; }
  T *data() { return items; }
  const T *data() const { return items; }
  T *begin() { return items; }
  const T *begin() const { return items; }
  T *end() { return items + count; }
  const T *end() const { return items + count; }
  T &operator[](size_t index) { return items[index]; }
  const T &operator[](size_t index) const { return items[index]; }

  bool operator==(const InlineVector &other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

private:
  size_t count = 0;
  union {
    T items[Capacity];
  };
};

} // namespace kiln
