# `find_package(Kiln)` gives the command Kiln::kiln, and two libraries of which a program links one:
# Kiln::runtime, or Kiln::simulator, which also runs kernels without a GPU.
include(${CMAKE_CURRENT_LIST_DIR}/KilnTargets.cmake)

# kiln_export(TARGET NAME FILE [OPTION...]) compiles a kernel into TARGET, which can then include
# "NAME.h" and call NAME_launch. The options are those of `kiln build`.
function(kiln_export target name file)
  get_filename_component(file "${file}" ABSOLUTE)
  get_filename_component(folder "${file}" DIRECTORY)
  file(GLOB imports "${folder}/*.tile")
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/kiln/${target}")
  set(source "${generated}/${name}.cpp")
  if(CMAKE_C_COMPILER_LOADED)
    set(source "${generated}/${name}.c")
  endif()
  file(MAKE_DIRECTORY "${generated}")
  add_custom_command(OUTPUT "${source}" "${generated}/${name}.h" VERBATIM
    DEPENDS Kiln::kiln "${file}" ${imports}
    COMMAND Kiln::kiln build "${file}" ${ARGN} --emit c --name "${name}" -o "${source}")
  target_sources(${target} PRIVATE "${source}" "${generated}/${name}.h")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${generated}>")
endfunction()
