// Checks the exported matmul against cuBLAS, then times the two in turn.
//   bench [M N K]
#include "common.h"
#include "matmul.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <math.h>

// The calls take turns among several sets of matrices, so that none is still in L2.
enum { SETS = 4, CALLS = 16, WARM_UP_ROUNDS = 10, ROUNDS = 41 };
enum { KILN, CUBLAS, CANDIDATES };

static int m = 4096, n = 4096, k = 4096;
static kiln_device *device;
static cublasHandle_t cublas;
static kiln_tensor a[SETS], b[SETS], c[SETS];

#define CHECK(call) check((int)(call), #call)

static void check(int status, const char *call) {
  if (status != 0) {
    fprintf(stderr, "error: %s gave status %d\n", call, status);
    exit(1);
  }
}

static void multiply(int candidate, int set) {
  const float one = 1, zero = 0;
  if (candidate == KILN)
    require(matmul_launch(device, NULL, &a[set], &b[set], &c[set]));
  else // cuBLAS sees every matrix transposed, so it is asked for B times the transpose of A.
    CHECK(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, b[set].data, CUDA_R_16BF, k,
                       a[set].data, CUDA_R_16BF, k, &zero, c[set].data, CUDA_R_16BF, n,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

static bf16 *host_matrix(int rows, int columns) {
  bf16 *values = malloc(sizeof(bf16) * rows * columns);
  CHECK(values == NULL);
  return values;
}

static void make_sets(kiln_tensor *sets, int rows, int columns) {
  bf16 *values = host_matrix(rows, columns);
  fill_randomly(values, (size_t)rows * columns);
  for (int set = 0; set < SETS; ++set)
    sets[set] = upload(device, values, rows, columns);
  require(kiln_synchronize(device));
  free(values);
}

/// Between the two products, relative to that of cuBLAS. The sets have equal inputs.
static double difference(void) {
  const size_t count = (size_t)m * n;
  bf16 *products[CANDIDATES];
  for (int candidate = 0; candidate < CANDIDATES; ++candidate) {
    products[candidate] = host_matrix(m, n);
    multiply(candidate, candidate);
    require(kiln_copy(device, NULL, products[candidate], c[candidate].data, sizeof(bf16) * count));
  }
  require(kiln_synchronize(device));
  double error = 0, norm = 0;
  for (size_t i = 0; i < count; ++i) {
    const double ours = widen(products[KILN][i]), theirs = widen(products[CUBLAS][i]);
    error += (ours - theirs) * (ours - theirs);
    norm += theirs * theirs;
  }
  free(products[KILN]);
  free(products[CUBLAS]);
  return sqrt(error / norm);
}

static int ascending(const void *left, const void *right) {
  const float x = *(const float *)left, y = *(const float *)right;
  return (x > y) - (x < y);
}

/// The median microseconds of a call. A different candidate goes first in each round.
static void measure(double *microseconds) {
  enum { TURNS = ROUNDS * CANDIDATES };
  cudaEvent_t marks[TURNS + 1];
  for (int turn = 0; turn <= TURNS; ++turn)
    CHECK(cudaEventCreate(&marks[turn]));
  for (int call = 0; call < WARM_UP_ROUNDS * CANDIDATES * CALLS; ++call)
    multiply(call / CALLS % CANDIDATES, call % SETS);
  CHECK(cudaEventRecord(marks[0], NULL));
  for (int turn = 0; turn < TURNS; ++turn) {
    for (int call = 0; call < CALLS; ++call)
      multiply((turn + turn / CANDIDATES) % CANDIDATES, call % SETS);
    CHECK(cudaEventRecord(marks[turn + 1], NULL));
  }
  require(kiln_synchronize(device));

  float samples[CANDIDATES][ROUNDS];
  for (int turn = 0; turn < TURNS; ++turn) {
    const int round = turn / CANDIDATES;
    CHECK(cudaEventElapsedTime(&samples[(turn + round) % CANDIDATES][round], marks[turn],
                               marks[turn + 1]));
  }
  for (int candidate = 0; candidate < CANDIDATES; ++candidate) {
    qsort(samples[candidate], ROUNDS, sizeof(float), ascending);
    microseconds[candidate] = 1e3 * samples[candidate][ROUNDS / 2] / CALLS;
  }
}

static bool parse(const char *text, int *size) {
  char *end;
  const long value = strtol(text, &end, 10);
  *size = (int)value;
  return *end == '\0' && value > 0 && value <= 1 << 20;
}

int main(int argc, char **argv) {
  if (argc != 1 && !(argc == 4 && parse(argv[1], &m) && parse(argv[2], &n) && parse(argv[3], &k))) {
    fprintf(stderr, "usage: %s [M N K], each from 1 to 1048576\n", argv[0]);
    return 2;
  }
  require(kiln_open_gpu(0, &device));
  CHECK(cublasCreate(&cublas));
  make_sets(a, m, k);
  make_sets(b, n, k);
  make_sets(c, m, n);

  const double apart = difference();
  printf("bf16 %d x %d x %d: the products differ by %.1e\n", m, n, k, apart);
  if (!(apart <= TOLERANCE))
    return 1;
  double microseconds[CANDIDATES];
  measure(microseconds);
  for (int candidate = 0; candidate < CANDIDATES; ++candidate)
    printf("%-7s %9.1f us %7.1f TFLOP/s\n", candidate == KILN ? "kiln" : "cublas",
           microseconds[candidate], 2e-6 * m * n * k / microseconds[candidate]);
  printf("Kiln's speed over that of cuBLAS: %.3f\n", microseconds[CUBLAS] / microseconds[KILN]);
  return 0;
}
