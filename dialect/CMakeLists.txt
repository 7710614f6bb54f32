add_subdirectory(tile)
add_subdirectory(interpreter)
