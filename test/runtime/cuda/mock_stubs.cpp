// Every function that the runtime loads succeeds idly, unless mock_driver.cpp defines it.
#include "runtime/cuda/api.h"

#define QUOTE(name) #name
#define STUB(name)                                                                                 \
  __attribute__((weak)) CUresult stub##name() asm(QUOTE(name));                                    \
  CUresult stub##name() { return CUDA_SUCCESS; }

KILN_CUDA_FUNCTIONS(STUB)
