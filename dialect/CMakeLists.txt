add_subdirectory(tile)
add_subdirectory(interpreter)
add_subdirectory(layout)
add_subdirectory(sched)

# The manual of the dialects is made in the build folder, and a test compares docs/ with it.
set(manual ${PROJECT_BINARY_DIR}/generated/dialects.md)
set(parts "")
foreach(source tile/ops.td layout/attributes.td sched/ops.td)
  cmake_path(GET source PARENT_PATH name)
  kiln_tablegen(kiln-${name}-doc ${source} "${name}.md=-gen-dialect-doc -dialect ${name}")
  list(APPEND parts ${PROJECT_BINARY_DIR}/generated/dialect/${name}.md)
endforeach()
set(script ${PROJECT_SOURCE_DIR}/cmake/DialectManual.cmake)
add_custom_command(OUTPUT ${manual} DEPENDS ${parts} ${script} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DPARTS=${parts}" -DOUTPUT=${manual} -P ${script})
add_custom_target(dialect-docs ALL DEPENDS ${manual})
add_custom_target(update-dialect-docs DEPENDS ${manual}
  COMMAND ${CMAKE_COMMAND} -E copy ${manual} ${PROJECT_SOURCE_DIR}/docs/dialects.md)
