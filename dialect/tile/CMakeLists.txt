kiln_tablegen(kiln-tile-base tile.td
  dialect.h.inc=-gen-dialect-decls dialect.cpp.inc=-gen-dialect-defs
  attributes.h.inc=-gen-attrdef-decls attributes.cpp.inc=-gen-attrdef-defs
  types.h.inc=-gen-typedef-decls types.cpp.inc=-gen-typedef-defs
  interfaces.h.inc=-gen-op-interface-decls interfaces.cpp.inc=-gen-op-interface-defs)
kiln_tablegen(kiln-tile-ops ops.td
  enums.h.inc=-gen-enum-decls enums.cpp.inc=-gen-enum-defs
  ops.h.inc=-gen-op-decls ops.cpp.inc=-gen-op-defs)

kiln_mlir_library(kiln-tile tile.cpp fold.cpp scalar.cpp verify.cpp LINK kiln-numbers)
add_dependencies(kiln-tile kiln-tile-base kiln-tile-ops)
