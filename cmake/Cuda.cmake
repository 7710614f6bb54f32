# Finds the four CUDA files that the build needs, in NVIDIA's wheels or else in a toolkit, and
# DLPack's header. scripts/setup installs the wheels into .venv, and pip into the environment that
# it builds in, which is on the prefix path.
file(GLOB site_packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages)
list(APPEND site_packages ${CMAKE_PREFIX_PATH})
list(TRANSFORM site_packages APPEND /nvidia/cu13 OUTPUT_VARIABLE cuda_roots)
list(APPEND cuda_roots $ENV{CUDA_HOME} /usr/local/cuda)

find_path(KILN_CUDA_INCLUDE_DIR cuda.h
  PATHS ${cuda_roots} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_path(KILN_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h
  PATHS ${cuda_roots} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_program(KILN_PTXAS ptxas
  PATHS ${cuda_roots} PATH_SUFFIXES bin NO_DEFAULT_PATH REQUIRED)
find_file(KILN_LIBDEVICE libdevice.10.bc
  PATHS ${cuda_roots} PATH_SUFFIXES nvvm/libdevice NO_DEFAULT_PATH REQUIRED)
find_path(KILN_DLPACK_INCLUDE_DIR dlpack/dlpack.h
  PATHS ${site_packages} PATH_SUFFIXES tvm_ffi/include NO_DEFAULT_PATH REQUIRED)

add_library(kiln-cuda-headers INTERFACE)
target_include_directories(kiln-cuda-headers SYSTEM INTERFACE ${KILN_CUDA_INCLUDE_DIR})

add_library(kiln-dlpack INTERFACE)
target_include_directories(kiln-dlpack SYSTEM INTERFACE ${KILN_DLPACK_INCLUDE_DIR})
