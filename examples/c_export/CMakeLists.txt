cmake_minimum_required(VERSION 3.25)
project(KilnFromC LANGUAGES C)

find_package(Kiln 0.1 REQUIRED)

add_executable(multiply multiply.c)
kiln_export(multiply matmul ../gemm/matmul.tile)
target_link_libraries(multiply PRIVATE Kiln::simulator)

# Only the peer needs the toolkit.
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cublas)
  add_executable(bench bench.c)
  kiln_export(bench matmul ../gemm/matmul.tile)
  target_link_libraries(bench PRIVATE Kiln::runtime CUDA::cublas CUDA::cudart m)
endif()
