// The Kiln runtime, for C and C++ programs that call kernels written by `kiln build --emit c`.
//
// A function that returns `int` gives 0 on success, and otherwise leaves its reason for
// `kiln_error`. Any thread may call any function.
#ifndef KILN_H
#define KILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming,modernize-redundant-void-arg)

/// A GPU or the simulator. It lasts as long as the process.
typedef struct kiln_device kiln_device;

/// A `cudaStream_t` or a `CUstream`. Null is the default stream.
typedef void *kiln_stream;

typedef enum kiln_type {
  KILN_BOOL,
  KILN_I8,
  KILN_I16,
  KILN_I32,
  KILN_I64,
  KILN_U8,
  KILN_U16,
  KILN_U32,
  KILN_U64,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64,
  KILN_E4M3,
  KILN_E5M2,
  KILN_E8M0
} kiln_type;

/// A view of the device's memory, as in `{data, KILN_BF16, 2, {rows, columns}, NULL}`.
typedef struct kiln_tensor {
  /// The element whose indices are all zero.
  void *data;
  kiln_type type;
  int rank;
  int64_t shape[8];
  /// One for each axis, in elements; or null for a row-major tensor.
  const int64_t *strides;
} kiln_tensor;

/// Why the calling thread's last failed call failed. The text lasts until its next failure.
const char *kiln_error(void);

/// The GPU works in its primary context, which it shares with the CUDA runtime.
int kiln_open_gpu(int ordinal, kiln_device **device);
/// Runs the same kernels on host memory. Only libkiln_simulator has this function.
int kiln_open_simulator(kiln_device **device);

/// Waits for all streams, shows what kernels have printed, and reports a failed `assert`. One that
/// nothing has reported by the time the process exits is shown then, and makes its status 1.
int kiln_synchronize(kiln_device *device);

// For a program that has no other way to the device's memory. These take effect in stream order.
int kiln_allocate(kiln_device *device, kiln_stream stream, size_t bytes, void **memory);
int kiln_release(kiln_device *device, kiln_stream stream, void *memory);
/// Either side may be host memory.
int kiln_copy(kiln_device *device, kiln_stream stream, void *to, const void *from, size_t bytes);

// The rest is for generated code.

typedef struct kiln_kernel {
  /// The signature, and each variant's guard and launch plan.
  const unsigned char *description;
  size_t description_bytes;
  /// One for each variant.
  const char *const *ptx;
  /// Null until the first call.
  void *loaded;
} kiln_kernel;

typedef union kiln_argument {
  const kiln_tensor *tensor;
  int64_t integer;
  uint64_t natural;
  double real;
} kiln_argument;

int kiln_call(kiln_kernel *kernel, kiln_device *device, kiln_stream stream,
              const kiln_argument *arguments);

// NOLINTEND(readability-identifier-naming,modernize-redundant-void-arg)

#ifdef __cplusplus
}
#endif

#endif
