kiln_unit_test(runtime-test
  binder_test.cpp chain_test.cpp module_test.cpp overlap_test.cpp safetensors_test.cpp
  shortcuts_test.cpp
  LINK kiln-runtime)

# The test links the mock, so the runtime's `dlopen` finds it already loaded under the driver's
# name. It stays in this folder, where nothing else looks for libraries.
add_library(kiln-mock-driver SHARED cuda/mock_driver.cpp cuda/mock_stubs.cpp)
target_link_libraries(kiln-mock-driver PRIVATE kiln-cuda-headers fmt::fmt-header-only)
target_compile_options(kiln-mock-driver PRIVATE -O0)
set_target_properties(kiln-mock-driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
kiln_unit_test(gpu-test cuda/gather_test.cpp cuda/gpu_test.cpp cuda/memory_test.cpp
  LINK kiln-runtime kiln-simulator kiln-mock-driver)

add_executable(safetensors-fuzzer EXCLUDE_FROM_ALL safetensors_fuzzer.cpp
  ../../runtime/base/files.cpp ../../runtime/base/safetensors.cpp ../../runtime/base/tensor.cpp)
target_link_libraries(safetensors-fuzzer PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(safetensors-fuzzer PRIVATE ${sanitizers} -O1 -g -UNDEBUG)
target_link_options(safetensors-fuzzer PRIVATE ${sanitizers})
add_subdirectory(observation)
