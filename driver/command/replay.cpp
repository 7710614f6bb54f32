// `kiln replay`: runs captured calls again, and compares their results with those captured.
#include "driver/command/workload.h"
#include "driver/library/check.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

namespace kiln::command {
namespace {

using observation::CapturedCall;

/// A capture may hold any bits in the elements of an allocated output that the kernel never writes,
/// and they must not count towards the size of the errors allowed.
void clearUnwritten(const HostTensor &before, HostTensor &actual, HostTensor &expected) {
  for (int64_t i = 0, count = before.view().elements(); i < count; ++i) {
    if (actual.at(i) == before.at(i) && expected.at(i) == before.at(i)) {
      actual.set(i, 0);
      expected.set(i, 0);
    }
  }
}

/// Says how well the results agree, or fails.
std::string_view compare(const CapturedCall &call, NamedTensors actual, NamedTensors expected,
                         bool exact) {
  std::vector<std::string_view> changed;
  for (auto &[name, tensor] : actual) {
    const auto found = expected.find(name);
    if (found == expected.end() || describe(found->second.view()) != describe(tensor.view()))
      fail("the captured results have no {} named '{}'", describe(tensor.view()), name);
    if (!std::ranges::equal(tensor.bytes(), found->second.bytes()))
      changed.push_back(name);
    if (call.record().tensors.at(name).fresh)
      clearUnwritten(call.inputs().at(name), tensor, found->second);
  }
  if (changed.empty())
    return "identical";
  std::vector<DType> types;
  for (const auto &[name, tensor] : call.inputs())
    types.push_back(tensor.view().type);
  driver::checkAgreement(actual, expected, types, "the capture");
  if (exact)
    fail("'{}' is within rounding of the capture, but not identical", fmt::join(changed, "', '"));
  return "equal within rounding";
}

std::string_view replayOne(const std::filesystem::path &file, Device &device, bool exact) {
  const KernelOptions options{.capture = file};
  const Selection selection(options);
  const CapturedCall &call = *selection.captured;
  NamedTensors actual = execute(selection, device);
  auto expected = call.readResults();
  return expected ? compare(call, std::move(actual), std::move(*expected), exact)
                  : "ran; the captured call did not finish, so there is nothing to compare";
}

} // namespace

void replay(const ReplayOptions &options) {
  const auto files = observation::listCaptured(options.path);
  Device &device = driver::openDevice(
      options.device ? *options.device : driver::defaultDeviceKind(), 0, options.target);
  int failures = 0;
  for (const std::filesystem::path &file : files) {
    // The name comes first, in case the call crashes again.
    fmt::print("{}: ", file.string());
    std::fflush(stdout);
    try {
      fmt::print("{}\n", replayOne(file, device, options.exact));
    } catch (const Error &error) {
      fmt::print("FAILED\n{}\n", error.what());
      ++failures;
    }
  }
  std::fflush(stdout);
  if (failures > 0)
    fail("{} of {} calls failed on {}", failures, files.size(), device.name());
  fmt::print("{} {} replayed on {}\n", files.size(), files.size() == 1 ? "call" : "calls",
             device.name());
}

} // namespace kiln::command
