// Multiplies two matrices with an exported kernel and checks the product: on the GPU if there is
// one, else on the simulator.
#include "common.h"
#include "matmul.h"

enum { M = 100, N = 72, K = 200 };

static bf16 a[M * K], b[N * K], c[M * N];

int main(void) {
  kiln_device *device;
  const bool on_gpu = kiln_open_gpu(0, &device) == 0;
  if (!on_gpu)
    require(kiln_open_simulator(&device));

  fill_randomly(a, M * K);
  fill_randomly(b, N * K);
  const kiln_tensor left = upload(device, a, M, K), right = upload(device, b, N, K);
  const kiln_tensor product = upload(device, c, M, N);
  require(matmul_launch(device, NULL, &left, &right, &product));
  require(kiln_copy(device, NULL, c, product.data, sizeof c));
  require(kiln_synchronize(device));

  double error = 0, norm = 0;
  for (int m = 0; m < M; ++m) {
    for (int n = 0; n < N; ++n) {
      double exact = 0;
      for (int k = 0; k < K; ++k)
        exact += widen(a[m * K + k]) * widen(b[n * K + k]);
      error += (widen(c[m * N + n]) - exact) * (widen(c[m * N + n]) - exact);
      norm += exact * exact;
    }
  }
  const bool right_product = error <= TOLERANCE * TOLERANCE * norm;
  printf("matmul ran on %s: the product is %s\n", on_gpu ? "gpu" : "sim",
         right_product ? "right" : "WRONG");
  return !right_product;
}
