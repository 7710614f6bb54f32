# The standard library is embedded as a table of raw strings.
file(GLOB library CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/library/*.tile)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
set(rows "")
foreach(path IN LISTS library)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND rows "{\"${name}\", R\"tile(${text})tile\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/frontend/library.inc
     CONTENT "@rows@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
kiln_mlir_library(kiln-frontend ${sources} LINK kiln-tile)
