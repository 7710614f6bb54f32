#include "runtime/cuda/graph.h"

#include "runtime/cuda/api.h"

namespace kiln::cuda {

void addToGraph(Stream stream, std::function<void()> work) {
  using Work = std::function<void()>;
  constexpr const char *action = "add host code to a graph";
  auto *const handle = static_cast<CUstream>(stream);
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  check(api().cuStreamGetCaptureInfo(handle, &status, nullptr, &graph, nullptr, nullptr, nullptr),
        action);

  // A failure leaks it, rather than free memory that the graph's earlier steps may write to.
  auto *const owned = new Work(std::move(work));
  const CUhostFn run = [](void *kept) { (*static_cast<Work *>(kept))(); };
  const CUhostFn destroy = [](void *kept) { delete static_cast<Work *>(kept); };
  CUuserObject owner = nullptr;
  check(api().cuUserObjectCreate(&owner, owned, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        action);
  check(api().cuGraphRetainUserObject(graph, owner, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
  check(api().cuLaunchHostFunc(handle, run, owned), action);
}

} // namespace kiln::cuda
