#include "driver/bench/card.h"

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

} // namespace

Card describeCard(int ordinal) {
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

std::unique_ptr<Clock> makeEventClock(Stream stream) {
  return std::make_unique<EventClock>(static_cast<CUstream>(stream));
}

} // namespace kiln::bench
