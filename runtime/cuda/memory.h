// A GPU's memory, in stream order.
//
// Outside a capture it comes from the driver's stream-ordered pool. Inside one that would add
// nodes to the graph, which keep consecutive kernels from overlapping and the graph from being
// cloned. So a block is then allocated at once and belongs to the graph, and after its release it
// serves the later work of the same stream in the same capture.
#pragma once

#include "runtime/cuda/scopes.h"

#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace kiln::cuda {

/// Threads may share one. Graphs may outlive it.
class Memory {
public:
  explicit Memory(Context context) : context(context) {}

  CUdeviceptr allocate(size_t bytes, CUstream stream);
  void release(CUdeviceptr address, CUstream stream) noexcept;
  /// Frees the blocks of the graphs that are gone. `allocate` does so too.
  void collect();

private:
  struct Block {
    CUdeviceptr address;
    size_t bytes;
    /// The capture whose graph owns it.
    cuuint64_t capture;
  };
  /// Work that runs in order. The thread counts, as one handle names each thread's default stream.
  using Sequence = std::tuple<cuuint64_t, CUstream, std::thread::id>;
  /// The driver destroys a graph on a thread that may not call it, so the blocks wait here.
  struct Orphans {
    std::mutex mutex;
    std::vector<CUdeviceptr> addresses;
  };

  CUmemoryPool makePool() const;
  std::shared_ptr<Block> takeIdle(const Sequence &sequence, size_t bytes);
  std::shared_ptr<Block> makeBlock(cuuint64_t capture, size_t bytes);

  Context context;
  std::shared_ptr<Orphans> orphans = std::make_shared<Orphans>();
  /// Guards all that follows.
  std::mutex mutex;
  CUmemoryPool pool = nullptr;
  /// Graphs' blocks have their own pool and stream, so that they never wait for other work.
  CUmemoryPool graphPool = nullptr;
  CUstream graphStream = nullptr;
  std::map<CUdeviceptr, std::shared_ptr<Block>> inUse;
  /// By size, within each sequence.
  std::multimap<std::pair<Sequence, size_t>, std::weak_ptr<Block>> idle;
};

} // namespace kiln::cuda
