#include "runtime/observation/fetch.h"

#include "runtime/cuda/graph.h"

namespace kiln::observation {
namespace {

void whenReached(const Call &call, std::function<void()> work) {
  if (call.device.isCapturing(call.stream))
    return cuda::addToGraph(call.stream, std::move(work));
  call.device.waitFor(call.stream);
  work();
}

} // namespace

void fetch(const Call &call, const std::function<void(NamedTensors &)> &request,
           std::function<void(const NamedTensors &)> use) {
  const auto tensors = std::make_shared<NamedTensors>();
  try {
    request(*tensors);
  } catch (...) {
    // The copies that were enqueued still need their destinations.
    whenReached(call, [tensors] {});
    throw;
  }
  whenReached(call, [tensors, use = std::move(use)] { use(*tensors); });
}

} // namespace kiln::observation
