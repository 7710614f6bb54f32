kiln_tablegen(kiln-pass-definitions Passes.td "passes.h.inc=-gen-pass-decls -name Kiln")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
kiln_mlir_library(kiln-passes ${sources} LINK kiln-sched kiln-device)
add_dependencies(kiln-passes kiln-pass-definitions)
