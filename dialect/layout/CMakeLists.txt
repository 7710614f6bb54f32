kiln_tablegen(kiln-layout-attributes attributes.td
  dialect.h.inc=-gen-dialect-decls dialect.cpp.inc=-gen-dialect-defs
  attributes.h.inc=-gen-attrdef-decls attributes.cpp.inc=-gen-attrdef-defs)

kiln_mlir_library(kiln-layout attributes.cpp layout.cpp)
add_dependencies(kiln-layout kiln-layout-attributes)
