file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
kiln_mlir_library(kiln-passes ${sources} LINK kiln-sched)
