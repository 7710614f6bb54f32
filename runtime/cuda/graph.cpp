#include "runtime/cuda/graph.h"

namespace kiln::cuda {

CUresult inspectCapture(CUstream stream, Capture &capture) {
  // The driver refuses to give nodes without their edges, if any of those is not a plain one.
  const CUgraphEdgeData *edges = nullptr;
  return api().cuStreamGetCaptureInfo(stream, &capture.status, &capture.id, &capture.graph,
                                      &capture.ends, &edges, &capture.endCount);
}

void keepWithGraph(CUgraph graph, std::shared_ptr<void> value) {
  using Kept = std::shared_ptr<void>;
  constexpr const char *action = "attach data to a graph";
  // A failure leaks it, rather than free memory that the graph's earlier steps may write to.
  auto *const owned = new Kept(std::move(value));
  const CUhostFn destroy = [](void *kept) { delete static_cast<Kept *>(kept); };
  CUuserObject owner = nullptr;
  check(api().cuUserObjectCreate(&owner, owned, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        action);
  check(api().cuGraphRetainUserObject(graph, owner, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
}

void addToGraph(Stream stream, std::function<void()> work) {
  using Work = std::function<void()>;
  constexpr const char *action = "add host code to a graph";
  auto *const handle = static_cast<CUstream>(stream);
  Capture capture;
  check(inspectCapture(handle, capture), action);
  const auto owned = std::make_shared<Work>(std::move(work));
  keepWithGraph(capture.graph, owned);
  const CUhostFn run = [](void *kept) { (*static_cast<Work *>(kept))(); };
  check(api().cuLaunchHostFunc(handle, run, owned.get()), action);
}

} // namespace kiln::cuda
