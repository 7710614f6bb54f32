#include "runtime/call/overlap.h"

#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

namespace kiln {
namespace {

/// A sum of terms `step * x`, each with its own `x` from 0 to `most`.
class BoundedSum {
public:
  void add(int64_t step, int64_t most) {
    if (step != 0 && most > 0)
      terms.push_back({std::abs(step), most});
  }

  /// The offsets of a tensor's bytes from either end of its range.
  void addBytesOf(const Tensor &tensor) {
    add(1, bytesOf(tensor.type) - 1);
    for (size_t axis = 0; axis < tensor.rank(); ++axis)
      if (tensor.shape[axis] > 1)
        add(tensor.strides[axis] * bytesOf(tensor.type), tensor.shape[axis] - 1);
  }

  bool mayEqual(int64_t target) {
    std::ranges::sort(terms, std::greater(), &Term::step);
    mergeTerms();
    return search(terms, target);
  }

private:
  struct Term {
    int64_t step;
    int64_t most;

    int64_t reach() const { return step * most; }
  };

  /// Where a finer term fills the gaps of a coarser one, the two are one finer term.
  void mergeTerms() {
    for (size_t fine = terms.size(); fine-- > 0;) {
      for (size_t coarse = fine; coarse-- > 0 && terms[fine].most > 0;) {
        const int64_t ratio = terms[coarse].step / terms[fine].step;
        if (terms[coarse].step % terms[fine].step == 0 && terms[fine].most >= ratio - 1)
          terms[fine].most += ratio * std::exchange(terms[coarse].most, 0);
      }
    }
    terms.truncate(
        std::remove_if(terms.begin(), terms.end(), [](Term term) { return term.most == 0; }));
  }

  static int64_t reachOf(std::span<const Term> rest) {
    return std::transform_reduce(rest.begin(), rest.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Term::reach));
  }

  /// The coarser terms make only multiples of their divisor; the finer must make the remainder.
  static bool remaindersFit(std::span<const Term> rest, int64_t target) {
    int64_t divisor = 0, finer = reachOf(rest);
    return std::ranges::all_of(rest, [&](Term term) {
      divisor = std::gcd(divisor, term.step);
      finer -= term.reach();
      return target % divisor <= finer;
    });
  }

  bool search(std::span<const Term> rest, int64_t target) {
    if (rest.empty())
      return target == 0;
    if (--budget < 0)
      return true;
    if (target < 0 || !remaindersFit(rest, target))
      return false;
    const Term term = rest.front();
    const int64_t finer = reachOf(rest.subspan(1));
    for (int64_t x = std::min(term.most, target / term.step);
         x >= 0 && target - x * term.step <= finer; --x)
      if (search(rest.subspan(1), target - x * term.step))
        return true;
    return false;
  }

  InlineVector<Term, 2 * (maxRank + 1)> terms;
  int64_t budget = 1 << 20;
};

/// Each axis steps past all that the later axes reach, as in any slice of a row-major tensor.
bool isNested(const Tensor &tensor) {
  int64_t reach = 0;
  for (size_t axis = tensor.rank(); axis-- > 0;) {
    if (tensor.shape[axis] > 1 && std::abs(tensor.strides[axis]) <= reach)
      return false;
    reach += std::abs(tensor.strides[axis]) * (tensor.shape[axis] - 1);
  }
  return true;
}

/// Whether two indices that first differ on `axis` can name one element: a move of one step or
/// more along it, undone by moves in either direction along the later axes.
bool collidesFrom(const Tensor &tensor, size_t axis) {
  BoundedSum moves;
  moves.add(tensor.strides[axis], tensor.shape[axis] - 2);
  int64_t target = -std::abs(tensor.strides[axis]);
  for (size_t later = axis + 1; later < tensor.rank(); ++later) {
    moves.add(tensor.strides[later], 2 * (tensor.shape[later] - 1));
    target += std::abs(tensor.strides[later]) * (tensor.shape[later] - 1);
  }
  return moves.mayEqual(target);
}

} // namespace

bool overlap(const Tensor &a, const Tensor &b) {
  const ByteRange first = a.range(), second = b.range();
  if (!first.intersects(second))
    return false;
  // Counts up from the first byte of one, and down from the last byte of the other.
  BoundedSum offsets;
  offsets.addBytesOf(a);
  offsets.addBytesOf(b);
  return offsets.mayEqual(second.end - 1 - first.begin);
}

bool overlapsItself(const Tensor &tensor) {
  if (tensor.elements() == 0 || isNested(tensor))
    return false;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    if (tensor.shape[axis] > 1 && collidesFrom(tensor, axis))
      return true;
  return false;
}

bool isSameView(const Tensor &a, const Tensor &b) {
  if (a.data != b.data || bytesOf(a.type) != bytesOf(b.type) || a.shape != b.shape)
    return false;
  for (size_t axis = 0; axis < a.rank(); ++axis)
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis])
      return false;
  return true;
}

} // namespace kiln
