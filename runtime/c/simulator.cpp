// The one function that libkiln_simulator has and libkiln_runtime lacks.
#include "runtime/simulator/simulator.h"

#include "runtime/c/boundary.h"

using namespace kiln;

int kiln_open_simulator(kiln_device **device) {
  return c::guarded([&] {
    static PtxDevice *const simulator = sim::makeSimulator(defaultTarget).release();
    c::required(device, "device") = c::handleOf(*simulator);
  });
}
