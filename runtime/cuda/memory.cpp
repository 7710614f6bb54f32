#include "runtime/cuda/memory.h"

#include "runtime/base/error.h"
#include "runtime/cuda/graph.h"

#include <bit>

namespace kiln::cuda {
namespace {

CUdeviceptr allocateFrom(CUmemoryPool pool, size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  const CUresult result =
      makingRoom([&] { return api().cuMemAllocFromPoolAsync(&address, bytes, pool, stream); });
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail("out of GPU memory for {} bytes", bytes);
  check(result, "allocate GPU memory");
  return address;
}

/// By at most a quarter, so that a capture whose calls keep growing needs few new blocks.
size_t roundUp(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 256);
  return (bytes + step - 1) / step * step;
}

} // namespace

CUdeviceptr Memory::allocate(size_t bytes, CUstream stream) {
  const SetupScope scope(context);
  collect();
  bytes = std::max<size_t>(bytes, 1);
  Capture capture;
  check(inspectCapture(stream, capture), "inspect the stream");
  if (capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    fail("could not allocate GPU memory: the stream's capture has already failed");

  std::unique_lock lock(mutex);
  if (capture.status == CU_STREAM_CAPTURE_STATUS_NONE) {
    // A pool of our own, as it keeps its memory between calls and the default is not ours to set.
    if (!pool) {
      pool = makePool();
      cuuint64_t keep = UINT64_MAX;
      check(api().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
            "configure the memory pool");
    }
    lock.unlock();
    return allocateFrom(pool, bytes, stream);
  }

  std::shared_ptr<Block> block = takeIdle({capture.id, stream, std::this_thread::get_id()}, bytes);
  if (!block) {
    block = makeBlock(capture.id, roundUp(bytes));
    keepWithGraph(capture.graph, block);
  }
  return inUse.emplace(block->address, block).first->first;
}

void Memory::release(CUdeviceptr address, CUstream stream) noexcept {
  const SetupScope scope(context);
  std::unique_lock lock(mutex);
  const auto found = inUse.extract(address);
  if (!found) {
    lock.unlock();
    api().cuMemFreeAsync(address, stream);
    return;
  }
  const std::shared_ptr<Block> &block = found.mapped();
  if (Capture capture; inspectCapture(stream, capture) == CUDA_SUCCESS &&
                       capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE &&
                       capture.id == block->capture)
    idle.insert({{{capture.id, stream, std::this_thread::get_id()}, block->bytes}, block});
}

void Memory::collect() {
  std::vector<CUdeviceptr> addresses;
  {
    const std::scoped_lock lock(orphans->mutex);
    addresses.swap(orphans->addresses);
  }
  if (addresses.empty())
    return;
  const SetupScope scope(context);
  const std::scoped_lock lock(mutex);
  std::erase_if(idle, [](const auto &entry) { return entry.second.expired(); });
  for (const CUdeviceptr address : addresses)
    check(api().cuMemFreeAsync(address, graphStream), "free a graph's memory");
  // This is when a pool hands its spare memory back.
  check(api().cuStreamSynchronize(graphStream), "free a graph's memory");
}

CUmemoryPool Memory::makePool() const {
  const CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = context.ordinal}};
  CUmemoryPool made = nullptr;
  check(api().cuMemPoolCreate(&made, &properties), "create a memory pool");
  return made;
}

/// The smallest that is large enough, if there is one.
std::shared_ptr<Memory::Block> Memory::takeIdle(const Sequence &sequence, size_t bytes) {
  const auto found = idle.lower_bound({sequence, bytes});
  if (found == idle.end() || found->first.first != sequence)
    return nullptr;
  return idle.extract(found).mapped().lock();
}

std::shared_ptr<Memory::Block> Memory::makeBlock(cuuint64_t capture, size_t bytes) {
  if (!graphPool)
    graphPool = makePool();
  if (!graphStream)
    check(api().cuStreamCreate(&graphStream, CU_STREAM_NON_BLOCKING), "create a stream");
  const auto abandon = [orphans = orphans](Block *block) {
    const std::scoped_lock lock(orphans->mutex);
    orphans->addresses.push_back(block->address);
    delete block;
  };
  const CUdeviceptr address = allocateFrom(graphPool, bytes, graphStream);
  std::shared_ptr<Block> block(new Block{address, bytes, capture}, abandon);
  check(api().cuStreamSynchronize(graphStream), "allocate GPU memory");
  return block;
}

} // namespace kiln::cuda
