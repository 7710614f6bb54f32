kiln_unit_test(memory-test memory_test.cpp LINK kiln-runtime)

add_library(kiln-mock-profiler MODULE EXCLUDE_FROM_ALL mock_profiler.cpp)
target_include_directories(kiln-mock-profiler SYSTEM PRIVATE ${KILN_NVTX_INCLUDE_DIR})
kiln_unit_test(nvtx-test nvtx_test.cpp LINK kiln-runtime)
target_compile_definitions(nvtx-test PRIVATE KILN_MOCK_PROFILER="$<TARGET_FILE:kiln-mock-profiler>")
add_dependencies(nvtx-test kiln-mock-profiler)

# The runtime's own files are compiled again, for ThreadSanitizer.
get_target_property(runtime kiln-runtime SOURCES)
get_target_property(device kiln-device SOURCES)
list(APPEND runtime ${device})
list(TRANSFORM runtime PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
kiln_unit_test(threads-test threads_test.cpp ${runtime}
  LINK kiln-cuda-headers kiln-simulator kiln-statistics nlohmann_json::nlohmann_json)
target_include_directories(threads-test SYSTEM PRIVATE ${KILN_NVTX_INCLUDE_DIR})
target_compile_options(threads-test PRIVATE -fsanitize=thread -gline-tables-only)
target_link_options(threads-test PRIVATE -fsanitize=thread)
