// What the runtime asks of a device. Every method may be called from any thread, and fails by
// throwing `Error`.
#pragma once

#include "runtime/base/report.h"
#include "runtime/base/tensor.h"

#include <array>
#include <memory>
#include <string>

namespace kiln {

/// A `CUstream`. Null is the default stream, and devices on the CPU ignore it.
using Stream = void *;

/// Memory, and an order of work. As it stands this is the host, which finishes all work at once.
class Device {
public:
  Device();
  virtual ~Device() = default;

  /// `gpu`, `sim` or `interp`, then any detail in parentheses.
  virtual std::string name() const = 0;
  virtual int smCount() const = 0;

  // These take effect in stream order. Allocations are aligned to 256 bytes and never null.
  virtual std::byte *allocate(size_t bytes, Stream stream);
  virtual void release(std::byte *memory, Stream stream) noexcept;
  virtual void zero(std::byte *memory, size_t bytes, Stream stream);
  /// Either side may be ordinary host memory.
  virtual void copy(std::byte *to, const std::byte *from, size_t bytes, Stream stream);
  /// Copies the elements of a tensor that is not empty into row-major order.
  virtual void gather(std::byte *to, const Tensor &from, Stream stream);

  /// Whether the stream records its work into a graph instead of running it.
  virtual bool isCapturing(Stream stream) { return false; }
  virtual void waitFor(Stream stream) {}
  /// Whether a launch has ended when it returns, so that its own call raises a failed `assert`.
  virtual bool isSynchronous() const { return true; }

  /// Waits for all streams, shows what programs have printed, and raises a failed `assert`.
  void synchronize();

  Reports &reports() { return reported; }

protected:
  virtual void waitForAll() {}
  /// `reportWords` zeroed words, at one address for programs and the host, that last as long as
  /// the device. Called at most once.
  virtual uint64_t *allocateReports();

private:
  std::unique_ptr<HostTensor> hostReports;
  Reports reported;
};

/// Memory that is released, in stream order, when its owner goes.
struct Release {
  Device *device = nullptr;
  Stream stream = nullptr;
  void operator()(std::byte *memory) const { device->release(memory, stream); }
};
using DeviceMemory = std::unique_ptr<std::byte, Release>;

inline DeviceMemory allocateOn(Device &device, size_t bytes, Stream stream = nullptr) {
  return {device.allocate(bytes, stream), {&device, stream}};
}

/// What a checking device knows of memory during one call, across its launches.
class MemoryWatch {
public:
  virtual ~MemoryWatch() = default;

  /// Lets later launches touch the elements of `tensor`, which start undefined if it is `fresh`.
  /// Read-only tensors may overlap each other, and may be the very same view as a writable one.
  virtual void add(const std::string &name, const Tensor &tensor, bool writable) = 0;
  /// Forgets the tensor whose elements start at `data`, as its memory is about to be released.
  virtual void remove(const std::byte *data) = 0;
};

/// The arguments of `cuTensorMapEncodeTiled`. Axes are innermost first; `strides` are in bytes
/// and leave out the innermost axis. Elements out of bounds read as zero.
struct MapLayout {
  DType type{};
  std::byte *address = nullptr;
  InlineVector<uint64_t, 5> extents;
  InlineVector<uint64_t, 5> strides;
  InlineVector<uint32_t, 5> box;
  /// 0, 32, 64 or 128 bytes.
  uint32_t swizzle = 0;
  /// Along the second axis, only every so many of the box's indices are moved.
  uint32_t rowStep = 1;
};

/// An encoded map, in a form that only its device understands.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> bytes;
};

struct LaunchRequest {
  /// Positive, and a multiple of `cluster`.
  uint32_t blocks = 0;
  uint32_t cluster = 1;
  /// The address of each parameter's value.
  std::span<void *> arguments;
  Stream stream = nullptr;
  /// What `PtxDevice::watchCall` gave for this call.
  MemoryWatch *watch = nullptr;
  /// As in `plan::Launch`.
  bool overlap = false, admitsEarly = false;
};

/// How far a stream has come in capturing a graph.
struct CapturePoint {
  /// Zero if it is not capturing. No two captures have the same number.
  uint64_t capture = 0;
  /// The step that the next will follow. Null if that follows none, or several.
  const void *lastStep = nullptr;

  bool operator==(const CapturePoint &) const = default;
};

/// A `.entry` of loaded PTX, with its block size and its dynamic shared memory.
class Entry {
public:
  virtual ~Entry() = default;

  /// How many blocks run at once in clusters of this size: a positive multiple of it.
  virtual uint32_t residentBlocks(uint32_t cluster) = 0;
  virtual void launch(const LaunchRequest &request) = 0;
};

/// Loaded PTX. It outlives its entries.
class Program {
public:
  virtual ~Program() = default;

  virtual std::unique_ptr<Entry> entry(const std::string &name, uint32_t threads,
                                       uint32_t sharedBytes) = 0;
};

/// A device that runs PTX under a launch plan: a GPU or the simulator.
class PtxDevice : public Device {
public:
  /// What to compile for.
  virtual Target target() const = 0;
  virtual std::unique_ptr<Program> load(const std::string &ptx) = 0;
  virtual void encode(const MapLayout &layout, TensorMap &map) = 0;
  virtual CapturePoint capturePoint(Stream stream) { return {}; }
  /// Begins a call on a device that checks accesses. The watch is told of each tensor argument,
  /// each scratch tensor and the report buffer, and is destroyed when the call ends.
  virtual std::unique_ptr<MemoryWatch> watchCall() { return nullptr; }
};

} // namespace kiln
