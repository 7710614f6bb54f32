// A step of the build: compiles the statistics kernel for every element type, and writes the
// variants as C++ for the runtime, which has no compiler.
//
//   kiln-embed-statistics statistics.tile OUT.cpp
#include "codegen/compile.h"
#include "frontend/parse/diagnostics.h"
#include "frontend/program.h"
#include "passes/pipeline.h"
#include "runtime/base/archive.h"

#include <llvm/ADT/StringExtras.h>

#include <fstream>

namespace kiln {
namespace {

/// Without the comments, source lines and indentation, which are a quarter of its size.
std::string compact(llvm::StringRef ptx) {
  std::string kept;
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    const llvm::StringRef text = line.trim();
    if (text.empty() || text.starts_with("//") || text.starts_with(".loc\t"))
      continue;
    for (const char letter : text)
      if (!llvm::isSpace(letter) || (kept.back() != ',' && !llvm::isSpace(kept.back())))
        kept += letter;
    kept += '\n';
  }
  return kept;
}

/// For `sm_80`, which every device runs, and for a row at any address.
Variant compileFor(const frontend::Program &program, DType type) {
  mlir::DialectRegistry registry;
  codegen::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  const auto module = program.elaborate("statistics", {{{"T", type}}}, context);
  const frontend::Diagnostics diagnostics(context, program.sources());
  const Facts facts = {{"x", {.unitAxis = 0}}, {"partials", {.unitAxis = 1, .small = true}}};
  const tile::KernelOp kernel = *module.get().getOps<tile::KernelOp>().begin();
  passes::specialize(kernel, Target::Sm80, facts);
  if (failed(passes::schedule(kernel)))
    diagnostics.raise();
  auto variant = codegen::emitVariant(*module);
  if (failed(variant))
    diagnostics.raise();
  variant->ptx = compact(variant->ptx);
  return std::move(*variant);
}

void embed(const char *source, const char *output) {
  const auto program = frontend::Program::parseFile(source);
  std::vector<Variant> variants;
  for (const std::string_view name : dtypeNames)
    variants.push_back(compileFor(program, *parseDType(name)));
  const std::string bytes = archive::save(variants);

  std::ofstream file(output);
  file << "#include <string_view>\nnamespace kiln::observation {\n"
       << "extern const std::string_view compiledStatistics(\"";
  for (const unsigned char byte : bytes)
    file << fmt::format("\\{:o}", byte);
  if (!(file << "\", " << bytes.size() << ");\n}\n").flush())
    fail("cannot write {}", output);
}

} // namespace
} // namespace kiln

int main(int argc, char **argv) {
  try {
    if (argc != 3)
      kiln::fail("usage: {} statistics.tile OUT.cpp", argv[0]);
    kiln::embed(argv[1], argv[2]);
    return 0;
  } catch (const kiln::Error &error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
