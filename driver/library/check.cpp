#include "driver/library/check.h"

#include "runtime/base/error.h"
#include "runtime/base/report.h"

#include <fmt/ranges.h>

#include <cmath>

namespace kiln::driver {
namespace {

struct Tolerance {
  double relative = 0;
  double noise = 0;
};

/// For the narrow floats, `relative` lets a result round to the neighbouring value.
Tolerance toleranceOf(DType type) {
  switch (type) {
  case DType::F64:
    return {1e-12, 1e-12};
  case DType::F32:
    return {1e-5, 1e-4};
  case DType::F16:
    return {0x1p-10, 0x1p-9};
  case DType::BF16:
    return {0x1p-7, 0x1p-6};
  case DType::E4M3:
    return {0x1p-3, 0x1p-6};
  case DType::E5M2:
    return {0x1p-2, 0x1p-6};
  case DType::E8M0:
    return {1, 0};
  default:
    return {};
  }
}

/// Of the finite elements, without overflow.
double rootMeanSquare(const HostTensor &tensor) {
  long double sum = 0;
  int64_t finite = 0;
  for (int64_t i = 0, count = tensor.view().elements(); i < count; ++i) {
    if (const long double value = toDouble(tensor.at(i), tensor.view().type);
        std::isfinite(value)) {
      sum += value * value;
      ++finite;
    }
  }
  return static_cast<double>(std::sqrt(sum / std::max<int64_t>(finite, 1)));
}

/// The difference as a multiple of what is allowed.
double excess(Bits actual, Bits expected, DType type, double floor) {
  if (actual == expected)
    return 0;
  const double got = toDouble(actual, type), wanted = toDouble(expected, type);
  if (isFloat(type) && (got == wanted || (std::isnan(got) && std::isnan(wanted))))
    return 0;
  if (!isFloat(type) || !std::isfinite(got) || !std::isfinite(wanted))
    return INFINITY;
  return std::abs(got - wanted) / (toleranceOf(type).relative * std::abs(wanted) + floor);
}

Dims indexOf(int64_t element, const Dims &shape) {
  Dims index = shape;
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
    index[axis] = element % shape[axis];
  return index;
}

/// Nothing if they agree.
std::optional<std::string> findDifference(const std::string &name, const HostTensor &actual,
                                          const HostTensor &expected, double noise,
                                          std::string_view reference) {
  if (std::ranges::equal(actual.bytes(), expected.bytes()))
    return std::nullopt;
  const Tensor &view = expected.view();
  const double floor = isFloat(view.type) ? noise * rootMeanSquare(expected) : 0;
  int64_t wrong = 0, worst = 0;
  double worstExcess = 0;
  for (int64_t i = 0, count = view.elements(); i < count; ++i) {
    const double over = excess(actual.at(i), expected.at(i), view.type, floor);
    wrong += over > 1;
    if (over > worstExcess)
      std::tie(worst, worstExcess) = std::pair(i, over);
  }
  if (wrong == 0)
    return std::nullopt;
  return fmt::format("{} of the {} elements of '{}' differ: {}[{}] is {}, but {} gives {}", wrong,
                     view.elements(), name, name, fmt::join(indexOf(worst, view.shape), ", "),
                     formatScalar(actual.at(worst), view.type), reference,
                     formatScalar(expected.at(worst), view.type));
}

} // namespace

void checkAgreement(const NamedTensors &actual, const NamedTensors &expected,
                    std::span<const DType> types, std::string_view reference) {
  double noise = 0;
  for (const DType type : types)
    noise = std::max(noise, toleranceOf(type).noise);
  std::vector<std::string> differences;
  for (const auto &[name, tensor] : actual)
    if (auto difference = findDifference(name, tensor, expected.at(name), noise, reference))
      differences.push_back(std::move(*difference));
  if (!differences.empty())
    fail("check failed: {}", fmt::join(differences, "; "));
}

} // namespace kiln::driver
