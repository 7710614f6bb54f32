#include "driver/bench/card.h"

#include "runtime/call/chain.h"
#include "runtime/cuda/api.h"

#include <fmt/format.h>

#include <utility>

namespace kiln::bench {
namespace {

using cuda::api;
using cuda::check;

class EventClock : public Clock {
public:
  explicit EventClock(CUstream stream) : stream(stream) {}

  void mark() override {
    CUevent event = nullptr;
    check(api().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
    events.emplace_back(event, api().cuEventDestroy);
    check(api().cuEventRecord(event, stream), "record an event");
  }

  std::vector<double> takeIntervals() override {
    std::vector<Event> marks = std::exchange(events, {});
    check(api().cuStreamSynchronize(stream), "finish the timed work");
    std::vector<double> intervals;
    for (size_t i = 1; i < marks.size(); ++i) {
      float milliseconds = 0;
      check(api().cuEventElapsedTime(&milliseconds, marks[i - 1].get(), marks[i].get()),
            "read an event");
      intervals.push_back(1e-3 * milliseconds);
    }
    return intervals;
  }

private:
  using Event = std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>;

  CUstream stream;
  std::vector<Event> events;
};

using Graph = std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)>;

Graph capture(CUstream stream, const std::function<void()> &work) {
  check(api().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a graph");
  // The capture has to end even if the work fails, or the stream is lost.
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph handle = nullptr;
  CUresult result = api().cuStreamEndCapture(stream, &handle);
  Graph graph(handle, api().cuGraphDestroy);
  if (failure)
    std::rethrow_exception(failure);
  check(result, "record a graph");
  return graph;
}

} // namespace

Testbed describeCard(int ordinal) {
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, ordinal), "find the GPU");
  std::array<char, 256> name{};
  check(api().cuDeviceGetName(name.data(), name.size(), device), "read the GPU's name");
  int version = 0, l2Bytes = 0;
  check(api().cuDriverGetVersion(&version), "read the driver's version");
  check(api().cuDeviceGetAttribute(&l2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device),
        "read the size of L2");
  return {name.data(), fmt::format("{}.{}", version / 1000, version % 1000 / 10), l2Bytes};
}

size_t freeMemory() {
  size_t free = 0, total = 0;
  check(api().cuMemGetInfo(&free, &total), "read the GPU's free memory");
  return free;
}

std::unique_ptr<Clock> makeEventClock(Stream stream) {
  return std::make_unique<EventClock>(static_cast<CUstream>(stream));
}

OwnedStream makeStream() {
  CUstream stream = nullptr;
  check(api().cuStreamCreate(&stream, CU_STREAM_DEFAULT), "create a stream");
  return {stream, api().cuStreamDestroy};
}

Record recordGraph(Stream stream, const std::function<void(int call)> &enqueue) {
  return [stream = static_cast<CUstream>(stream), enqueue](int calls) -> Replay {
    Graph graph = capture(stream, [&] {
      for (int call = 0; call < calls; ++call) {
        enqueue(call);
        Chain::separateCalls();
      }
    });
    CUgraphExec handle = nullptr;
    check(api().cuGraphInstantiateWithFlags(&handle, graph.get(), 0), "instantiate a graph");
    std::shared_ptr<CUgraphExec_st> executable(handle, api().cuGraphExecDestroy);
    return [=] { check(api().cuGraphLaunch(executable.get(), stream), "replay a graph"); };
  };
}

} // namespace kiln::bench
