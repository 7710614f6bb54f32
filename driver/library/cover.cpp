#include "driver/library/cover.h"

#include "runtime/base/call.h"
#include "runtime/base/derivation.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <random>

namespace kiln::driver {
namespace {

/// Features and channels come in hundreds at least, while tokens and batches may be few.
bool isLengthOfRows(const Signature &signature, const std::string &name) {
  return llvm::any_of(signature.parameters, [&](const Parameter &tensor) {
    return tensor.shape.size() > 1 && mentions(tensor.shape.back(), name);
  });
}

/// How much slower some candidates are together than all are, summed over the samples.
class Losses {
public:
  explicit Losses(const Times &times) : bySample(times[0].size()) {
    for (auto [sample, losses] : llvm::enumerate(bySample)) {
      losses.resize(times.size());
      for (size_t i = 0; i < times.size(); ++i)
        losses[i] = times[i][sample];
      const double ideal = *llvm::min_element(losses);
      // A few samples that are far off count for more than many that are near.
      for (double &loss : losses) {
        const double excess = ideal > 0 ? loss / ideal - 1 : 0;
        loss = excess * (1 + 8 * std::min(excess, 0.5));
      }
    }
  }

  /// The candidate that would take most off the loss of `members`, and how much.
  std::pair<size_t, double> bestBeside(llvm::ArrayRef<size_t> members) const {
    double without = 0;
    std::vector<double> with(bySample[0].size());
    for (const std::vector<double> &losses : bySample) {
      double least = INFINITY;
      for (const size_t member : members)
        least = std::min(least, losses[member]);
      // Once there are a few members, one of them is the best of all at most samples.
      if (least == 0)
        continue;
      without += least;
#pragma clang loop vectorize(enable) interleave_count(2)
      for (size_t i = 0; i < with.size(); ++i)
        with[i] += std::min(least, losses[i]);
    }
    const auto best = llvm::min_element(with);
    return {best - with.begin(), without - *best};
  }

private:
  /// For each sample, the loss of each candidate alone.
  std::vector<std::vector<double>> bySample;
};

} // namespace

std::vector<std::vector<Bits>>
sampleSizes(const Signature &signature,
            llvm::function_ref<double(const std::vector<Bits> &)> seconds) {
  constexpr size_t wanted = 512, tries = 64 * wanted;
  constexpr double shortest = 3e-6, longest = 1e-2, mostBits = 14.5;
  std::vector<double> leastBits;
  for (size_t i = 0; i < signature.parameters.size() + signature.sizes.size(); ++i)
    leastBits.push_back(isLengthOfRows(signature, nameAt(signature, i)) ? 8 : 0);
  std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): the menu must not vary
  std::vector<std::vector<Bits>> samples;
  for (size_t i = 0; samples.size() < wanted; ++i) {
    std::vector<Bits> sample;
    for (const double least : leastBits) {
      const double share = static_cast<double>(random()) / std::minstd_rand::max();
      sample.push_back(static_cast<Bits>(std::exp2(least + share * (mostBits - least))));
      // Most large sizes in use are round, and many calls have only powers of two.
      if (i % 4 == 0)
        sample.back() = std::bit_floor(sample.back() * 3 / 2);
      else if (sample.back() >= 128 && random() % 4 != 0)
        sample.back() &= ~(std::max<Bits>(std::bit_floor(sample.back()) / 8, 64) - 1);
    }
    if (const double time = seconds(sample); i > tries || (shortest < time && time < longest))
      samples.push_back(std::move(sample));
  }
  return samples;
}

Indices cover(const Times &times, size_t limit) {
  if (times.empty())
    return {};
  const Losses losses(times);
  // A variant has to gain a thousandth on the whole to be worth compiling.
  const double leastGain = 1e-3 * static_cast<double>(times[0].size());
  Indices members;
  while (members.size() < limit) {
    const auto [next, gain] = losses.bestBeside(members);
    if (!members.empty() && gain < leastGain)
      break;
    members.push_back(next);
  }
  // The first ones were chosen to stand in for those that came after them, so each is chosen again.
  for (size_t i = 0; i < members.size(); ++i) {
    members.erase(members.begin());
    members.push_back(losses.bestBeside(members).first);
  }
  return members;
}

} // namespace kiln::driver
