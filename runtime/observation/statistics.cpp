#include "runtime/observation/statistics.h"

#include "runtime/base/archive.h"
#include "runtime/base/report.h"
#include "runtime/call/executor.h"
#include "runtime/call/overlap.h"

#include <cmath>

namespace kiln::observation {
namespace {

/// A row of the kernel's `partials`.
struct Summary {
  double low = INFINITY;
  double high = -INFINITY;
  /// The sum of the finite values, over the count of all values.
  double share = 0;
  double nans = 0;
  double infs = 0;

  void add(const Summary &part) {
    *this = {std::min(low, part.low), std::max(high, part.high), share + part.share,
             nans + part.nans, infs + part.infs};
  }
};

std::span<Summary> rowsOf(const HostTensor &partials) {
  return {reinterpret_cast<Summary *>(partials.view().data),
          static_cast<size_t>(partials.view().shape[0])};
}

const Signature &signature() {
  static const Signature declared = {
      "statistics", {{"x", Parameter::Kind::In}, {"partials", Parameter::Kind::Out}}, {"N", "P"}};
  return declared;
}

/// A view of the same elements, each broadcast one only once, with axes from the widest stride to
/// the narrowest. It is row-major if the elements leave no gaps.
Tensor inMemoryOrder(const Tensor &tensor) {
  InlineVector<std::array<int64_t, 2>, maxRank> axes;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    if (tensor.strides[axis] != 0 || tensor.shape[axis] == 0)
      axes.push_back(std::array{std::abs(tensor.strides[axis]), tensor.shape[axis]});
  std::ranges::sort(axes, std::greater());
  Tensor ordered{tensor.range().begin, tensor.type};
  for (const auto [stride, extent] : axes) {
    ordered.strides.push_back(stride);
    ordered.shape.push_back(extent);
  }
  return ordered;
}

/// For a device that runs no PTX, whose memory is the host's.
Summary summarizeOnHost(const Tensor &row) {
  Summary all;
  const int64_t count = row.shape[0];
  for (int64_t i = 0; i < count; ++i) {
    const double value = toDouble(loadBits(row.data + i * bytesOf(row.type), row.type), row.type);
    all.add(std::isfinite(value) ? Summary{value, value, value / count}
            : std::isnan(value)  ? Summary{.nans = 1}
                                 : Summary{.infs = 1});
  }
  return all;
}

std::string formatElement(double value, DType type) {
  return formatScalar(fromDouble(value, type), type);
}

} // namespace

HostTensor Statistics::makePartials(const Tensor &tensor) {
  constexpr int64_t leastForOnePart = 8192, mostParts = 1024;
  const int64_t parts = std::min(inMemoryOrder(tensor).elements() / leastForOnePart + 1, mostParts);
  HostTensor partials(DType::F64, {parts, sizeof(Summary) / sizeof(double)});
  std::ranges::fill(rowsOf(partials), Summary());
  return partials;
}

void Statistics::measure(HostTensor &partials, const Tensor &tensor, const Call &call) {
  const Tensor ordered = inMemoryOrder(tensor);
  Tensor row = Tensor::rowMajor(ordered.data, ordered.type, {ordered.elements()});
  if (row.elements() == 0)
    return;
  DeviceMemory packed;
  if (!isSameView(ordered, Tensor::rowMajor(ordered.data, ordered.type, ordered.shape))) {
    packed = allocateOn(call.device, bytesOf(row.type, row.shape), call.stream);
    row.data = packed.get();
    call.device.gather(row.data, ordered, call.stream);
  }
  auto *device = dynamic_cast<PtxDevice *>(&call.device);
  if (!device) {
    rowsOf(partials).front() = summarizeOnHost(row);
    return;
  }

  const auto bytes = partials.bytes();
  const DeviceMemory memory = allocateOn(*device, bytes.size(), call.stream);
  const Tensor rows = Tensor::rowMajor(memory.get(), DType::F64, partials.view().shape);
  const Arguments arguments = {row, rows, static_cast<Bits>(row.shape[0]),
                               static_cast<Bits>(rows.shape[0])};
  kernelFor(*device, row.type).run({signature(), *device, call.stream, arguments});
  device->copy(bytes.data(), rows.data, bytes.size(), call.stream);
}

Executable &Statistics::kernelFor(PtxDevice &device, DType type) {
  static const auto variants = archive::load<std::vector<Variant>>(compiledStatistics);
  const std::scoped_lock lock(mutex);
  auto &kernel = kernels[{&device, type}];
  if (!kernel)
    kernel = loadVariant(signature(), variants[static_cast<size_t>(type)], device);
  return *kernel;
}

std::string formatStatistics(const HostTensor &partials, const Tensor &tensor) {
  if (tensor.elements() == 0)
    return "empty";
  Summary all;
  for (const Summary &part : rowsOf(partials))
    all.add(part);
  const int64_t distinct = inMemoryOrder(tensor).elements(), repeats = tensor.elements() / distinct;
  const double finite = distinct - all.nans - all.infs;
  std::string counts =
      fmt::format("nan {:.0f}, inf {:.0f}", all.nans * repeats, all.infs * repeats);
  if (finite == 0)
    return counts;
  return fmt::format("min {}, max {}, mean {:.6g}, {}", formatElement(all.low, tensor.type),
                     formatElement(all.high, tensor.type), all.share * (distinct / finite), counts);
}

} // namespace kiln::observation
