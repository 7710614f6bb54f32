# Finds the packaged MLIR, links it statically, and defines the helpers that use it.
find_package(MLIR 22.1 REQUIRED CONFIG)

# The packaged archives name the shared LLVM library. Naming its parts instead leaves a compiler
# that runs where no LLVM is installed.
llvm_map_components_to_libnames(KILN_LLVM_LIBRARIES
  NVPTXCodeGen NVPTXDesc NVPTXInfo Passes IRReader Linker FrontendOpenMP)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
  if("LLVM" IN_LIST links)
    list(REMOVE_ITEM links LLVM)
    set_target_properties(${library} PROPERTIES
      INTERFACE_LINK_LIBRARIES "${links};${KILN_LLVM_LIBRARIES}")
  endif()
endforeach()

# Code built on MLIR spends its time inside MLIR's archives, so -O1 costs nothing at run time and
# saves a third of the build.
add_library(kiln-mlir INTERFACE)
target_include_directories(kiln-mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(kiln-mlir INTERFACE -O1 "SHELL:-Xclang -fno-pch-timestamp")
target_link_libraries(kiln-mlir INTERFACE fmt::fmt-header-only
  MLIRIR MLIRParser MLIRPass MLIRTransforms MLIRArithDialect MLIRMathDialect MLIRSCFDialect)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/precompiled.cpp CONTENT "")
add_library(kiln-precompiled OBJECT ${PROJECT_BINARY_DIR}/generated/precompiled.cpp)
target_link_libraries(kiln-precompiled PRIVATE kiln-mlir)
target_precompile_headers(kiln-precompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/SCF/IR/SCF.h> <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h>
  <mlir/IR/Matchers.h> <mlir/IR/PatternMatch.h> <mlir/IR/TypeUtilities.h> <mlir/Pass/Pass.h>
  <llvm/ADT/TypeSwitch.h> <fmt/format.h> <fmt/ranges.h> <map> <set> <variant>)

# These two let ccache share objects between checkouts. CMake's usual flags name the header by its
# full path, which the precompiled file holds too; ccache hashes the `.sum` file in its place.
set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
function(kiln_share_precompiled target)
  get_target_property(headers ${target} PRECOMPILE_HEADERS)
  get_target_property(folder ${target} BINARY_DIR)
  file(WRITE ${folder}/CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum
    "${LLVM_PACKAGE_VERSION} ${fmt_VERSION} ${headers}")
endfunction()
kiln_share_precompiled(kiln-precompiled)

# kiln_mlir_library(NAME SOURCES... [LINK LIBRARIES...])
function(kiln_mlir_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC kiln-mlir ${ARG_LINK})
  target_precompile_headers(${name} REUSE_FROM kiln-precompiled)
endfunction()

# kiln_tablegen(TARGET FILE.td OUTPUT=FLAG...) generates each output under generated/, at the path
# of the current source folder.
function(kiln_tablegen target source)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/${folder})
  foreach(pair IN LISTS ARGN)
    string(REGEX MATCH "([^=]+)=(.*)" _ ${pair})
    set(output ${PROJECT_BINARY_DIR}/generated/${folder}/${CMAKE_MATCH_1})
    separate_arguments(flags UNIX_COMMAND ${CMAKE_MATCH_2})
    add_custom_command(OUTPUT ${output} DEPFILE ${output}.d DEPENDS ${source}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${flags} --write-if-changed
              -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
              -o ${output} -d ${output}.d)
    list(APPEND outputs ${output})
  endforeach()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
