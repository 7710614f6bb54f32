// Summarises a tensor's values where they are, with the kernel of statistics.tile.
#pragma once

#include "runtime/base/call.h"

#include <map>
#include <mutex>

namespace kiln::observation {

/// An archive of that kernel's variants in the order of `DType`. The build generates it.
extern const std::string_view compiledStatistics;

/// Threads may share one. The devices that it has run on must outlive it.
class Statistics {
public:
  /// Room for what `measure` finds of a tensor.
  static HostTensor makePartials(const Tensor &tensor);
  /// Enqueues the work that fills `partials`.
  void measure(HostTensor &partials, const Tensor &tensor, const Call &call);

private:
  Executable &kernelFor(PtxDevice &device, DType type);

  std::mutex mutex;
  std::map<std::pair<PtxDevice *, DType>, std::unique_ptr<Executable>> kernels;
};

/// As in `min -1, max 2.5, mean 0.25, nan 0, inf 3`, from what `measure` gave for this tensor.
std::string formatStatistics(const HostTensor &partials, const Tensor &tensor);

} // namespace kiln::observation
