// Matrices of bf16, for which C has no type.
#pragma once

#include <kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/// Of a product's relative error in the 2-norm.
#define TOLERANCE 3e-3

typedef uint16_t bf16;

static inline void require(int status) {
  if (status != 0) {
    fprintf(stderr, "error: %s\n", kiln_error());
    exit(1);
  }
}

static inline double widen(bf16 value) {
  const uint32_t bits = (uint32_t)value << 16;
  float wide;
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

/// Uniformly in [-1, 1), and the same on every run.
static inline void fill_randomly(bf16 *values, size_t count) {
  static uint64_t state = 1;
  for (size_t i = 0; i < count; ++i) {
    state = state * 6364136223846793005U + 1;
    const float wide = (float)(state >> 40) / (1 << 23) - 1;
    uint32_t bits;
    memcpy(&bits, &wide, sizeof bits);
    values[i] = (bf16)(bits >> 16);
  }
}

/// A copy in the device's memory, made in the default stream.
static inline kiln_tensor upload(kiln_device *device, const bf16 *values, int rows, int columns) {
  kiln_tensor tensor = {NULL, KILN_BF16, 2, {rows, columns}, NULL};
  const size_t bytes = sizeof(bf16) * rows * columns;
  require(kiln_allocate(device, NULL, bytes, &tensor.data));
  require(kiln_copy(device, NULL, tensor.data, values, bytes));
  return tensor;
}
