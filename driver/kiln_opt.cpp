// kiln-opt: runs Kiln's passes on IR in text form.
#include "passes/pipeline.h"

#include <mlir/Tools/mlir-opt/MlirOptMain.h>

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry
      .insert<kiln::tile::TileDialect, kiln::layout::LayoutDialect, kiln::sched::SchedDialect>();
  kiln::passes::registerPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Kiln's pass driver\n", registry));
}
