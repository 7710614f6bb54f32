// A stand-in for libcuda.so.1 with two GPUs. It runs no kernel and touches no memory, but
// refuses what the real driver would: no context, too much shared memory, set-up during a capture.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace kiln::testing {

inline int fromVariable(const char *name, int otherwise) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : otherwise;
}

struct MockDriver {
  /// These two start as `MOCK_CUDA_VERSION` and `MOCK_CAPABILITY` say, for tests of commands.
  int version = fromVariable("MOCK_CUDA_VERSION", 13000);
  /// The compute capability, as in 90.
  int capability = fromVariable("MOCK_CAPABILITY", 90);
  /// Other libraries hold all the memory.
  bool full = false;
  /// The code of an `assert` that a launch will have failed by the next `cuCtxSynchronize`.
  uint64_t failing = 0;
  /// Of every stream. `capture` numbers the capture, and so its graph.
  bool capturing = false;
  bool invalidated = false;
  uint64_t capture = 1;
  /// The user objects that each graph holds.
  std::multimap<uint64_t, std::shared_ptr<void>> graphs;
  /// The addresses that have not been freed.
  std::set<uint64_t> allocated;
  uint64_t allocations = 0;
  /// One line for each call that does work.
  std::vector<std::string> log;

  void destroyGraph(uint64_t number) { graphs.erase(number); }
};

MockDriver &mockDriver();

} // namespace kiln::testing
