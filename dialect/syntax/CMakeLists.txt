# The standard library is embedded as a table of raw strings.
file(GLOB library CONFIGURE_DEPENDS library/*.tile)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
set(rows "")
foreach(path IN LISTS library)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND rows "{\"${name}\", R\"tile(${text})tile\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/dialect/syntax/library.inc
     CONTENT "@rows@" @ONLY)

kiln_mlir_library(kiln-syntax
  program.cpp diagnostics.cpp source.cpp files.cpp
  lexer.cpp parser.cpp parse_expression.cpp parse_literal.cpp
  object.cpp bounds.cpp emitter.cpp
  conversions.cpp arithmetic.cpp shapes.cpp reductions.cpp memory.cpp iteration.cpp
  attributes.cpp printing.cpp arguments.cpp builtins.cpp
  variables.cpp join.cpp flow.cpp merger.cpp loop.cpp
  expressions.cpp operators.cpp calls.cpp statements.cpp elaborator.cpp signature.cpp kernel_call.cpp
  LINK kiln-tile)
