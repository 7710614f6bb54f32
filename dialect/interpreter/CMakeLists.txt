# The loops over elements need no MLIR, and so are built with full optimisation.
add_library(kiln-interpreter-core STATIC history.cpp memory.cpp tiles.cpp)
target_link_libraries(kiln-interpreter-core PUBLIC kiln-device)

kiln_mlir_library(kiln-interpreter interpreter.cpp LINK kiln-interpreter-core kiln-tile)
