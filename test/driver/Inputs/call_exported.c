// Valid as C and as C++.
#include "awkward.h"
#include "halves.h"

#include <stdio.h>

static kiln_device *device;
static float *x, *y;

static void show(const char *what, int status) {
  if (status == 0 && kiln_synchronize(device) == 0)
    printf("%s: %g %g %g\n", what, y[0], y[1], y[7]);
  else
    printf("%s: %s\n", what, kiln_error());
}

int main(void) {
  void *memory;
  if (kiln_open_simulator(&device) || kiln_allocate(device, NULL, 1024, &memory))
    return 1;
  x = (float *)memory;
  y = x + 128;
  for (int i = 0; i < 128; ++i)
    x[i] = (float)i;

  const kiln_tensor in = {x, KILN_F32, 2, {2, 4}, NULL}, out = {y, KILN_F32, 2, {2, 4}, NULL};
  const kiln_tensor bias = {x + 100, KILN_F32, 1, {4}, NULL};
  show("plain", awkward_launch(device, NULL, &in, &out, 2, -3, UINT64_MAX, true, &bias));

  const int64_t strides[] = {1, 2};
  const kiln_tensor strided = {x + 1, KILN_F32, 2, {2, 4}, strides};
  show("strided", awkward_launch(device, NULL, &strided, &out, 1, 0, 0, false, &bias));

  kiln_tensor wide[] = {in, out, bias};
  wide[0].shape[1] = wide[1].shape[1] = wide[2].shape[0] = 8;
  show("wide", awkward_launch(device, NULL, &wide[0], &wide[1], 1, 0, 0, false, &wide[2]));
  show("shape", awkward_launch(device, NULL, &in, &wide[1], 1, 0, 0, false, &bias));
  show("null", awkward_launch(device, NULL, &in, &out, 1, 0, 0, false, NULL));
  show("device", awkward_launch(NULL, NULL, &in, &out, 1, 0, 0, false, &bias));
  show("assert", awkward_launch(device, NULL, &in, &out, 1, 13, 0, false, &bias));

  kiln_tensor bad = in;
  bad.type = KILN_F16;
  show("type", awkward_launch(device, NULL, &bad, &out, 1, 0, 0, false, &bias));
  bad.shape[0] = -1;
  show("extent", awkward_launch(device, NULL, &bad, &out, 1, 0, 0, false, &bias));
  bad.rank = 9;
  show("rank", awkward_launch(device, NULL, &bad, &out, 1, 0, 0, false, &bias));

  const kiln_tensor integers = {y, KILN_I32, 1, {3}, NULL};
  int32_t last = 0;
  if (halves_launch(device, NULL, &integers, 7) || kiln_copy(device, NULL, &last, y + 2, 4))
    return 1;
  printf("size: %d\n", last);
  return kiln_release(device, NULL, memory);
}
