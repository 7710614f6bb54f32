#include "runtime/base/menu.h"

#include "runtime/base/call.h"

#include <fmt/ranges.h>

#include <memory_resource>

namespace kiln {
namespace {

void forEachPrediction(const Menu &menu, std::span<const Bits> arguments, int64_t multiprocessors,
                       auto use) {
  std::array<std::byte, 8192> storage;
  std::pmr::monotonic_buffer_resource arena(storage.data(), storage.size());
  std::pmr::vector<Bits> values(menu.counts.nodes.size(), &arena);
  menu.counts.evaluate(arguments, multiprocessors, values);
  for (size_t i = 0; i < menu.choices.size(); ++i)
    use(i, menu.choices[i].estimate.seconds(values, multiprocessors));
}

} // namespace

std::vector<double> Menu::predict(std::span<const Bits> arguments, int64_t multiprocessors) const {
  std::vector<double> all;
  forEachPrediction(*this, arguments, multiprocessors,
                    [&](size_t, double seconds) { all.push_back(seconds); });
  return all;
}

size_t Menu::choose(std::span<const Bits> arguments, int64_t multiprocessors) const {
  std::pair<double, size_t> best(std::numeric_limits<double>::infinity(), 0);
  forEachPrediction(*this, arguments, multiprocessors,
                    [&](size_t i, double seconds) { best = std::min(best, {seconds, i}); });
  return best.second;
}

Guard Menu::weaken(Guard guard) const {
  for (const auto &[name, axes] : idleAxes)
    if (const auto found = guard.facts.find(name); found != guard.facts.end())
      found->second = usefulFacts(found->second, axes);
  return guard;
}

Guard Menu::complete(const Guard &open, size_t choice) const {
  Guard guard = weaken(open);
  guard.instance.constants.insert(choices[choice].constants.begin(),
                                  choices[choice].constants.end());
  guard.tactics = choices[choice].tactics;
  return guard;
}

std::string describe(const std::map<std::string, Literal> &constants, Tactics tactics) {
  std::vector<std::string> words;
  for (const auto &[name, value] : constants)
    words.push_back(name + "=" + describe(argumentOf(value)));
  for (size_t bit = 0; bit < tacticNames.size(); ++bit)
    if (tactics >> bit & 1)
      words.emplace_back(tacticNames[bit]);
  return fmt::to_string(fmt::join(words, " "));
}

} // namespace kiln
