// Seeded choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <utility>

namespace kiln::fuzz {

class Random {
public:
  explicit Random(uint64_t seed) : engine(seed) {}

  uint64_t bits() { return engine(); }
  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }
  int64_t below(size_t count) { return static_cast<int64_t>(bits() % count); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T oneOf(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  auto &elementOf(auto &options) { return options[below(std::size(options))]; }

  /// One of the options, each as likely as the weight before it.
  template <class T>
  T weighted(std::initializer_list<std::pair<int, T>> options) {
    int64_t total = 0;
    for (const auto &option : options)
      total += option.first;
    auto chosen = options.begin();
    for (int64_t rest = below(total); rest >= chosen->first; ++chosen)
      rest -= chosen->first;
    return chosen->second;
  }

  void shuffle(auto &items) {
    for (size_t count = std::size(items); count > 1; --count)
      std::swap(items[count - 1], items[below(count)]);
  }

private:
  std::mt19937_64 engine;
};

} // namespace kiln::fuzz
