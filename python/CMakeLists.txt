# The extension keeps to Python's stable ABI, so one build serves 3.11 and later.
if(NOT SKBUILD)
  set(Python_ROOT_DIR ${PROJECT_SOURCE_DIR}/.venv)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(kiln-python MODULE native/arrays.cpp native/bench.cpp native/hooks.cpp
  native/kernel.cpp native/module.cpp native/object.cpp native/signature.cpp native/torch.cpp
  native/watches.cpp)
target_link_libraries(kiln-python PRIVATE kiln kiln-cuda-headers kiln-dlpack fmt::fmt-header-only)
target_compile_definitions(kiln-python PRIVATE Py_LIMITED_API=0x030b0000)
set_target_properties(kiln-python PROPERTIES
  OUTPUT_NAME _native.abi3 CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  # In a wheel, the package's folder is the installation's prefix.
  set_target_properties(kiln-python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS kiln-python DESTINATION .)
else()
  # It lands inside the package, so that this folder on PYTHONPATH is all `import kiln` needs.
  set(package ${CMAKE_CURRENT_SOURCE_DIR}/kiln)
  file(RELATIVE_PATH to_library ${package} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  set_target_properties(kiln-python PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/${to_library})
endif()
