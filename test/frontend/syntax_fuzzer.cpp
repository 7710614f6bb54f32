// For libFuzzer: any text is either refused with a `kiln::Error` or elaborated into valid IR.
#include "frontend/program.h"
#include "runtime/base/error.h"

namespace {

using namespace kiln;

Instance instanceOf(const Signature &signature) {
  Instance instance;
  for (const Parameter &parameter : signature.parameters) {
    const Literal fallback =
        parameter.kind == Parameter::Kind::Type ? Literal(DType::F16) : Literal(int64_t{16});
    if (parameter.kind >= Parameter::Kind::Constant)
      instance.constants[parameter.name] = parameter.defaultValue.value_or(fallback);
  }
  return instance;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the sanitizers choose these names.

/// MLIR's archives are not instrumented, so they would not undo what its inline code poisons.
extern "C" const char *__asan_default_options() { return "allow_user_poisoning=0"; }

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  try {
    const auto program = frontend::Program::parseText({data, size});
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    for (const std::string &name : program.kernels())
      program.elaborate(name, instanceOf(program.signature(name)), context);
  } catch (const Error &error) {
    if (std::string_view(error.what()).starts_with("internal error"))
      throw;
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming)
