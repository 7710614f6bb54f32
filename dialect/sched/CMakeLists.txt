kiln_tablegen(kiln-sched-base sched.td
  "dialect.h.inc=-gen-dialect-decls -dialect sched"
  "dialect.cpp.inc=-gen-dialect-defs -dialect sched"
  enums.h.inc=-gen-enum-decls enums.cpp.inc=-gen-enum-defs
  "types.h.inc=-gen-typedef-decls -typedefs-dialect sched"
  "types.cpp.inc=-gen-typedef-defs -typedefs-dialect sched")
kiln_tablegen(kiln-sched-ops ops.td ops.h.inc=-gen-op-decls ops.cpp.inc=-gen-op-defs)

kiln_mlir_library(kiln-sched layout_rules.cpp parts.cpp sched.cpp verify.cpp
  LINK kiln-layout kiln-tile MLIRDialectUtils)
add_dependencies(kiln-sched kiln-sched-base kiln-sched-ops)
