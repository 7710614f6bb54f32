// Refusals in place of the parts of the compiler that are not built yet.
#include "codegen/compile.h"
#include "dialect/syntax/diagnostics.h"
#include "dialect/syntax/program.h"
#include "dialect/tile/tile.h"
#include "runtime/device.h"
#include "runtime/error.h"

namespace kiln {
#ifdef NO_codegen
void codegen::registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<tile::TileDialect>();
}
mlir::LogicalResult codegen::schedule(mlir::ModuleOp, Target, const Facts &) {
  fail("no code generator yet");
}
mlir::FailureOr<std::string> codegen::emitLlvm(mlir::ModuleOp, Target) {
  fail("no code generator yet");
}
mlir::FailureOr<Variant> codegen::emitVariant(mlir::ModuleOp, Target) {
  fail("no code generator yet");
}
#endif
#ifdef NO_syntax
namespace syntax {
Program Program::parseFile(const std::filesystem::path &) { fail("no parser yet"); }
Program Program::parseText(std::string, std::string) { fail("no parser yet"); }
std::vector<std::string> Program::kernels() const { fail("no parser yet"); }
Signature Program::signature(std::string_view) const { fail("no parser yet"); }
mlir::OwningOpRef<mlir::ModuleOp> Program::elaborate(std::string_view, const Instance &,
                                                     mlir::MLIRContext &) const {
  fail("no parser yet");
}
Diagnostics::Sources Program::sources() const { fail("no parser yet"); }
Diagnostics::Diagnostics(mlir::MLIRContext &context, Sources)
    : handler(&context, [this](mlir::Diagnostic &d) {
        text += d.str();
        return mlir::success();
      }) {}
void Diagnostics::raise() const { throw Error(text); }
} // namespace syntax
#endif
} // namespace kiln
