#include "driver/library/library.h"

#include "dialect/interpreter/interpreter.h"
#include "driver/explain/explain.h"
#include "driver/library/compilation.h"
#include "driver/library/record.h"
#include "driver/library/scalars.h"
#include "driver/library/survey.h"
#include "frontend/parse/files.h"
#include "runtime/base/error.h"
#include "runtime/call/executor.h"
#include "runtime/call/facts.h"

#include <llvm/ADT/StringExtras.h>

#include <mutex>

namespace kiln::driver {
namespace {

class Interpreted final : public Executable {
public:
  Interpreted(const Source &source, const std::string &kernel, const Guard &guard)
      : compilation(source, kernel, guard) {
    if (compilation.isScheduled())
      fail("{}: it is in the sched dialect, and the interpreter runs only the tile dialect",
           kernel);
  }

  void run(const Call &call) override {
    const std::scoped_lock lock(contextInUse);
    interpreter::run(compilation.kernel(), call);
  }

private:
  Compilation compilation;
  std::mutex contextInUse;
};

std::string describe(const TensorFacts &facts) {
  return fmt::format("unit_axis = {}, aligned = {}, whole_vectors = {}, small = {}", facts.unitAxis,
                     facts.aligned, facts.wholeVectors, facts.small);
}

std::unique_ptr<Executable> compileFor(const Source &source, const Signature &signature,
                                       const Guard &guard, Device &device) {
  auto *ptxDevice = dynamic_cast<PtxDevice *>(&device);
  if (!ptxDevice)
    return std::make_unique<Interpreted>(source, signature.name, guard);
  const Variant variant = Compilation(source, signature.name, guard).variant(ptxDevice->target());
  for (const auto &[name, assumed] : variant.guard.facts)
    if (!satisfies(guard.facts.at(name), assumed))
      fail("{}: its schedule needs '{}' to have {}, but the argument has {}", signature.name, name,
           describe(assumed), describe(guard.facts.at(name)));
  return loadVariant(signature, variant, *ptxDevice);
}

/// The files as a capture keeps them, side by side. The standard library is left out.
std::vector<SourceFile> filesOf(const Source &source) {
  std::vector<SourceFile> files;
  for (const auto &[path, text] : source.files()) {
    if (path.starts_with("<kiln>/"))
      continue;
    const std::filesystem::path name = std::filesystem::path(path).filename();
    if (name.extension() == ".gathered")
      return {{name.string(), std::string(text)}};
    const bool isPlain = name.extension() == ".tile" || name.extension() == ".mlir";
    // No import can have this name.
    files.push_back({isPlain ? name.string() : "kernel-source.tile", std::string(text)});
  }
  return files;
}

} // namespace

struct Library::State {
  State(std::unique_ptr<Source> source, std::string file)
      : source(std::move(source)), file(std::move(file)) {}

  void requireKernel(std::string_view name) const {
    const auto names = source->kernels();
    if (!llvm::is_contained(names, name))
      fail("{} has no kernel '{}'; it has {}", file, name,
           names.empty() ? "none" : llvm::join(names, ", "));
  }

  std::unique_ptr<Source> source;
  std::string file;
  /// Empty for source text.
  std::filesystem::path record;
  std::mutex mutex;
  std::map<std::string, Module, std::less<>> modules;
  /// By a kernel's name and those of its scalars that are in memory.
  std::map<std::pair<std::string, std::set<std::string>>, std::unique_ptr<State>> withScalars;
};

Library Library::load(const std::filesystem::path &path) {
  const auto state = std::make_shared<State>(readSource(path), path);
  state->record = recordBeside(path);
  return Library(state);
}

Library Library::compile(std::string text, const std::filesystem::path &path) {
  return Library(std::make_shared<State>(parseSource(std::move(text), path), path));
}

Library Library::gathered(std::string text, const std::filesystem::path &path) {
  const auto state =
      std::make_shared<State>(parseSource(std::move(text), "kernels.gathered"), path);
  if (std::error_code unreadable; is_regular_file(path, unreadable))
    state->record = recordBeside(path);
  return Library(state);
}

Library Library::taking(std::string_view name, std::span<const Argument> arguments) const {
  std::set<std::string> scalars;
  for (auto [parameter, argument] : llvm::zip(kernel(name).signature().parameters, arguments))
    if (parameter.kind == Parameter::Kind::Scalar && std::holds_alternative<Tensor>(argument))
      scalars.insert(parameter.name);
  if (scalars.empty())
    return *this;
  const std::scoped_lock lock(state->mutex);
  std::unique_ptr<State> &derived = state->withScalars[{std::string(name), scalars}];
  if (!derived) {
    derived =
        std::make_unique<State>(withScalarsInMemory(*state->source, name, scalars), state->file);
    derived->record = state->record;
  }
  return Library(std::shared_ptr<State>(state, derived.get()));
}

std::vector<std::pair<std::string_view, std::string_view>> standardLibrary() {
  return frontend::standardLibrary();
}

std::vector<std::filesystem::path> Library::files() const {
  std::vector<std::filesystem::path> paths = {state->record};
  for (const auto &[path, text] : state->source->files())
    paths.emplace_back(path);
  return paths;
}

std::vector<std::string> Library::kernelNames() const { return state->source->kernels(); }

Module &Library::kernel(std::string_view name) const {
  const std::scoped_lock lock(state->mutex);
  if (const auto found = state->modules.find(name); found != state->modules.end())
    return found->second;
  state->requireKernel(name);
  const Signature signature = state->source->signature(name);
  const Compile compile = [&source = *state->source, signature](const Guard &guard,
                                                                Device &device) {
    return compileFor(source, signature, guard, device);
  };
  const Survey menuFor = [&source = *state->source, signature](const Guard &guard, Device &device) {
    // The interpreter has a use for constants, but none for tactics.
    return dynamic_cast<PtxDevice *>(&device) || source.hasAutoConstants()
               ? survey(source, signature, guard, targetOf(device))
               : Menu();
  };
  const std::vector<Winner> winners = readWinners(state->record, signature.name);
  Module &module =
      state->modules
          .try_emplace(signature.name, signature, compile, filesOf(*state->source), menuFor)
          .first->second;
  module.addWinners(winners);
  return module;
}

void Library::keep(std::string_view kernel, const Winner &winner) const {
  this->kernel(kernel).addWinners({&winner, 1});
  if (!state->record.empty())
    writeWinner(state->record, std::string(kernel), winner);
}

Target targetOf(const Device &device) {
  const auto *ptxDevice = dynamic_cast<const PtxDevice *>(&device);
  return ptxDevice ? ptxDevice->target() : defaultTarget;
}

Menu Library::menu(std::string_view kernel, const Guard &guard, Target target) const {
  state->requireKernel(kernel);
  return survey(*state->source, state->source->signature(kernel), guard, target);
}

Menu Library::shortlist(std::string_view kernel, const Guard &guard, Target target,
                        std::span<const Bits> sizes, size_t count) const {
  state->requireKernel(kernel);
  return driver::shortlist(*state->source, state->source->signature(kernel), guard, target, sizes,
                           count);
}

Guard Library::choose(std::string_view kernel, const Guard &guard, Target target,
                      std::span<const Bits> sizes) const {
  const Menu choices = menu(kernel, guard, target);
  return choices.complete(guard, choices.choose(sizes, cardOf(target).multiprocessors));
}

Variant Library::variant(std::string_view kernel, const Guard &guard, Target target) const {
  state->requireKernel(kernel);
  return Compilation(*state->source, kernel, guard).variant(target);
}

std::string Library::emit(std::string_view kernel, const Guard &guard, Target target,
                          Stage stage) const {
  state->requireKernel(kernel);
  return Compilation(*state->source, kernel, guard).emit(target, stage);
}

explain::Explanation Library::explain(std::string_view kernel, const Guard &guard, Target target,
                                      const explain::Values &values) const {
  state->requireKernel(kernel);
  const Menu choices = menu(kernel, guard, target);
  const int64_t multiprocessors = cardOf(target).multiprocessors;
  const size_t chosen = choices.choose(values.sizes, multiprocessors);
  explain::Explanation explanation =
      explain::explain(*state->source, kernel, choices.complete(guard, chosen), target, values,
                       choices.choices[chosen].constants);
  for (auto [choice, seconds] :
       llvm::zip(choices.choices, choices.predict(values.sizes, multiprocessors)))
    if (!choice.estimate.launches.empty())
      explanation.choices.insert(
          std::ranges::upper_bound(explanation.choices, seconds, {}, &explain::Prediction::seconds),
          {choice.constants, choice.tactics, seconds});
  return explanation;
}

std::string Library::drawLayout(std::string_view kernel, const Guard &guard, Target target,
                                unsigned line, unsigned column) const {
  state->requireKernel(kernel);
  return explain::drawLayout(*state->source, kernel, guard, target, line, column);
}

} // namespace kiln::driver
