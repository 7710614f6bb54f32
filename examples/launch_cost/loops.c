// The loops that measure.py times from C. Each function gives 0 on success.
#include "kernel.h"

#include <cuda.h>

static kiln_device *device;
static CUstream stream;
static kiln_tensor tensors[3];
static CUDA_KERNEL_NODE_PARAMS launch;

int launch_exported(int count) {
  int status = 0;
  for (int i = 0; i < count; ++i)
    status |= kernel_launch(device, stream, &tensors[0], &tensors[1], &tensors[2]);
  return status;
}

/// The very launch that Kiln makes, with its arguments and tensor maps ready.
int launch_bare(int count) {
  int status = 0;
  for (int i = 0; i < count; ++i)
    status |= (int)cuLaunchKernel(launch.func, launch.gridDimX, 1, 1, launch.blockDimX, 1, 1,
                                  launch.sharedMemBytes, stream, launch.kernelParams, NULL);
  return status;
}

/// Takes three bf16 matrices of one shape, and learns what Kiln launches from a graph of one call.
int prepare(CUstream given, void *const *matrices, int rows, int columns) {
  stream = given;
  for (int i = 0; i < 3; ++i)
    tensors[i] = (kiln_tensor){matrices[i], KILN_BF16, 2, {rows, columns}, NULL};
  CUgraph graph;
  CUgraphNode node;
  size_t nodes = 1;
  return kiln_open_gpu(0, &device) || launch_exported(1) ||
         cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED) || launch_exported(1) ||
         cuStreamEndCapture(stream, &graph) || cuGraphGetNodes(graph, &node, &nodes) ||
         cuGraphKernelNodeGetParams(node, &launch);
}
