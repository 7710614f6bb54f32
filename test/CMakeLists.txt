# The tools that tests call, gathered in one folder so that lit and pytest need no configuring.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
foreach(tool lit FileCheck count not split-file)
  file(CREATE_LINK ${LLVM_TOOLS_BINARY_DIR}/${tool} ${PROJECT_BINARY_DIR}/tools/${tool} SYMBOLIC)
endforeach()
file(CREATE_LINK ${KILN_PTXAS} ${PROJECT_BINARY_DIR}/tools/ptxas SYMBOLIC)

find_package(GTest REQUIRED)
include(GoogleTest)
enable_testing()
add_custom_target(unit-tests)

# kiln_unit_test(NAME SOURCES... [LINK LIBRARIES...]) builds the GoogleTest binary unit/NAME.
# Its sources find their input files under KILN_TEST_DIR.
function(kiln_unit_test name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE GTest::gtest_main GTest::gmock ${ARG_LINK})
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE KILN_TEST_DIR="${PROJECT_SOURCE_DIR}/test")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
  add_dependencies(unit-tests ${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST)
endfunction()

add_subdirectory(runtime/simulator)
kiln_unit_test(layout-test dialect/layout/layout_test.cpp LINK kiln-layout)
kiln_unit_test(numbers-test runtime/numbers_test.cpp LINK kiln-numbers)
kiln_unit_test(bench-test driver/bench_test.cpp LINK kiln-bench)
target_compile_definitions(bench-test PRIVATE KILN_PTXAS="${KILN_PTXAS}")
add_subdirectory(runtime)
kiln_unit_test(check-test driver/check_test.cpp ../driver/check.cpp LINK kiln-device)
kiln_unit_test(shrink-test driver/fuzz/shrink_test.cpp ../driver/fuzz/shrink.cpp)
add_subdirectory(dialect/syntax)
