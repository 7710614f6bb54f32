# The extension lands inside the package, so that this folder on PYTHONPATH is all `import kiln`
# needs. It keeps to Python's stable ABI, so one build serves 3.11 and later.
set(Python_ROOT_DIR ${PROJECT_SOURCE_DIR}/.venv)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(kiln-python MODULE
  native/arrays.cpp native/bench.cpp native/kernel.cpp native/module.cpp native/object.cpp)
target_link_libraries(kiln-python PRIVATE kiln kiln-cuda-headers kiln-dlpack fmt::fmt-header-only)
target_compile_definitions(kiln-python PRIVATE Py_LIMITED_API=0x030b0000)
set_target_properties(kiln-python PROPERTIES
  OUTPUT_NAME _native.abi3
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/kiln
  CXX_VISIBILITY_PRESET hidden
  BUILD_WITH_INSTALL_RPATH ON)
file(RELATIVE_PATH to_library ${CMAKE_CURRENT_SOURCE_DIR}/kiln ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set_target_properties(kiln-python PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
