# An exported kernel names its format by a hash of the headers that declare it.
set(format "")
foreach(header c/exported.h
    base/archive.h base/card.h base/dtype.h base/estimate.h base/menu.h base/numbers.h
    base/plan.h base/signature.h base/variant.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../${header})
  file(MD5 ${CMAKE_CURRENT_SOURCE_DIR}/../${header} hash)
  string(MD5 format "${format}${hash}")
endforeach()
add_library(kiln-exported STATIC exported.cpp)
target_compile_definitions(kiln-exported PRIVATE KILN_EXPORT_FORMAT="${format}")
target_link_libraries(kiln-exported PRIVATE fmt::fmt-header-only)

add_library(kiln-c OBJECT call.cpp devices.cpp)
target_link_libraries(kiln-c PUBLIC kiln-exported kiln-runtime)

# With this, the build folder is laid out as an installation is.
configure_file(kiln.h ${PROJECT_BINARY_DIR}/include/kiln.h COPYONLY)

# The two libraries that C programs link. The second is the first with the simulator added.
add_library(kiln_runtime SHARED)
add_library(kiln_simulator SHARED simulator.cpp)
target_link_libraries(kiln_simulator PRIVATE kiln-simulator)
foreach(name runtime simulator)
  target_link_libraries(kiln_${name} PRIVATE kiln-c)
  target_include_directories(kiln_${name} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
  # A GPU's exit handler outlasts a `dlclose`, so the code has to as well.
  target_link_options(kiln_${name} PRIVATE LINKER:--strip-all,--icf=all,-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--no-undefined,--as-needed)
  set_target_properties(kiln_${name} PROPERTIES
    EXPORT_NAME ${name} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endforeach()
