#include "driver/library/source.h"

#include "codegen/compile.h"
#include "driver/library/mlir_signature.h"
#include "frontend/program.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <llvm/Support/Regex.h>
#include <mlir/Parser/Parser.h>

namespace kiln::driver {
namespace {

class TileSource final : public Source {
public:
  explicit TileSource(frontend::Program program) : program(std::move(program)) {}

  std::vector<std::string> kernels() const override { return program.kernels(); }
  Signature signature(std::string_view kernel) const override { return program.signature(kernel); }
  mlir::OwningOpRef<mlir::ModuleOp> build(std::string_view kernel, const Instance &instance,
                                          mlir::MLIRContext &context) const override {
    return program.elaborate(kernel, instance, context);
  }
  bool hasAutoConstants() const override { return program.hasAutoConstants(); }
  frontend::Diagnostics::Sources files() const override { return program.sources(); }

private:
  frontend::Program program;
};

class MlirSource final : public Source {
public:
  MlirSource(std::string contents, std::string name)
      : text(std::move(contents)), name(std::move(name)) {
    if (constexpr std::string_view byteOrderMark = "\xEF\xBB\xBF"; text.starts_with(byteOrderMark))
      text.erase(0, byteOrderMark.size());
    // MLIR's parser makes room for that many results before it looks whether the op has them.
    if (llvm::SmallVector<llvm::StringRef, 1> use;
        llvm::Regex("%[-_$.[:alnum:]]+#[0-9]{6,}").match(text, &use))
      fail("{}: no op has as many results as {} needs", this->name, use[0].str());
    const auto context = makeContext();
    const auto module = parse(*context);
    const frontend::Diagnostics diagnostics(*context, files());
    for (const tile::KernelOp kernel : module.get().getOps<tile::KernelOp>()) {
      auto signature = signatureOf(kernel);
      if (failed(signature))
        diagnostics.raise();
      signatures.push_back(std::move(*signature));
    }
  }

  std::vector<std::string> kernels() const override {
    const auto names = llvm::map_range(signatures, std::mem_fn(&Signature::name));
    return {names.begin(), names.end()};
  }

  Signature signature(std::string_view kernel) const override {
    return *std::ranges::find(signatures, kernel, &Signature::name);
  }

  mlir::OwningOpRef<mlir::ModuleOp> build(std::string_view kernel, const Instance &instance,
                                          mlir::MLIRContext &context) const override {
    auto module = parse(context);
    for (auto other : llvm::make_early_inc_range(module->getOps<tile::KernelOp>()))
      if (std::string_view(other.getSymName()) != kernel)
        other.erase();
    return module;
  }

  frontend::Diagnostics::Sources files() const override { return {{name, text}}; }

private:
  mlir::OwningOpRef<mlir::ModuleOp> parse(mlir::MLIRContext &context) const {
    const frontend::Diagnostics diagnostics(context, files());
    auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context, name);
    if (!module)
      diagnostics.raise();
    return module;
  }

  std::string text;
  std::string name;
  std::vector<Signature> signatures;
};

bool isMlir(const std::filesystem::path &name) { return name.extension() == ".mlir"; }

} // namespace

std::unique_ptr<mlir::MLIRContext> makeContext() {
  mlir::DialectRegistry registry;
  codegen::registerDialects(registry);
  auto context =
      std::make_unique<mlir::MLIRContext>(registry, mlir::MLIRContext::Threading::DISABLED);
  context->printOpOnDiagnostic(false);
  return context;
}

std::unique_ptr<Source> readSource(const std::filesystem::path &path) {
  if (!isMlir(path))
    return std::make_unique<TileSource>(frontend::Program::parseFile(path));
  constexpr size_t maxBytes = 16 << 20;
  return parseSource(readFile(path, maxBytes), path);
}

std::unique_ptr<Source> parseSource(std::string text, const std::filesystem::path &name) {
  if (isMlir(name))
    return std::make_unique<MlirSource>(std::move(text), name);
  return std::make_unique<TileSource>(frontend::Program::parseText(text, name));
}

} // namespace kiln::driver
