#include "frontend/program.h"

#include "frontend/elaborate/elaborator.h"

#include <mlir/IR/Verifier.h>

namespace kiln::frontend {
namespace {

std::shared_ptr<const Files> parse(std::string name, StringRef text,
                                   std::optional<std::filesystem::path> folder) {
  auto files = std::make_shared<Files>(std::move(name), text, std::move(folder));
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  files->signatures =
      Elaborator(*files, context, "signatures", {&files->main().source, 1, 1}).signatures();

  for (const File *root : files->roots()) {
    for (const Statement &statement : root->body) {
      const Function *function = statement.function.get();
      if (function && function->isKernel &&
          !files->kernels.try_emplace(function->name, function).second)
        failAt(function->position, "there is already a kernel named '{}', on line {}",
               function->name, files->kernels[function->name]->position.line);
    }
  }
  return files;
}

const Function &findKernel(const Files &files, StringRef name) {
  const Function *kernel = files.kernels.lookup(name);
  if (!kernel)
    fail("{}: error: there is no kernel named '{}'{}", files.main().source.name, name,
         didYouMean(name, llvm::to_vector(files.kernels.keys())));
  return *kernel;
}

} // namespace

Program Program::parseFile(const std::filesystem::path &path) {
  return Program(parse(path.string(), Files::read(path), path.parent_path()));
}

Program Program::parseText(const std::string &text, std::string name) {
  return Program(parse(std::move(name), text, std::nullopt));
}

std::vector<std::string> Program::kernels() const {
  std::vector<std::string> names;
  for (const StringRef name : files->kernels.keys())
    names.push_back(name.str());
  return names;
}

Signature Program::signature(std::string_view kernel) const {
  return files->signatures.at(&findKernel(*files, kernel));
}

bool Program::hasAutoConstants() const {
  return llvm::any_of(files->signatures, [](const auto &kernel) {
    return llvm::any_of(kernel.second.parameters, std::mem_fn(&Parameter::isAuto));
  });
}

mlir::OwningOpRef<mlir::ModuleOp> Program::elaborate(std::string_view kernel,
                                                     const Instance &instance,
                                                     mlir::MLIRContext &context) const {
  const Function &function = findKernel(*files, kernel);
  auto module = Elaborator(*files, context, kernel, function.position).kernel(function, instance);
  Diagnostics diagnostics(context, sources());
  if (failed(mlir::verify(*module)))
    fail("internal error: Kiln made invalid IR of this kernel; please report it\n{}",
         diagnostics.errors());
  return module;
}

std::vector<std::pair<std::string_view, std::string_view>> Program::sources() const {
  return files->sources();
}

} // namespace kiln::frontend
