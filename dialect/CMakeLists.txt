add_subdirectory(tile)
add_subdirectory(interpreter)
add_subdirectory(syntax)
