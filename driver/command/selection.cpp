#include "driver/command/selection.h"

#include "driver/command/outputs.h"
#include "driver/command/python.h"
#include "runtime/base/error.h"
#include "runtime/base/words.h"
#include "runtime/call/binder.h"
#include "runtime/call/facts.h"

#include <fmt/ranges.h>

#include <charconv>
#include <utility>

namespace kiln::command {
namespace {

std::string chooseKernel(const driver::Library &library, const KernelOptions &options) {
  if (!options.kernel.empty())
    return options.kernel;
  const auto names = library.kernelNames();
  if (names.empty())
    fail("{} has no kernel", options.file);
  if (names.size() > 1)
    fail("{} has several kernels; choose from {} with --kernel", options.file,
         fmt::join(names, ", "));
  return names.front();
}

driver::Library libraryFor(const observation::CapturedCall &call, const std::string &file) {
  const driver::Library library =
      file.empty() ? driver::Library::load(call.source()) : loadLibrary(file);
  const std::string &kernel = call.record().kernel;
  return library.taking(kernel, call.argumentsFor(library.kernel(kernel).signature()));
}

template <class T, class... Base>
std::optional<T> parseNumber(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Whatever is no bool, number or type is a string; quotes make anything one.
Argument parseValue(std::string_view text) {
  if (text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\''))
    return text.substr(1, text.size() - 2);
  if (isWord(text, "true") || isWord(text, "false"))
    return isWord(text, "true");
  if (const auto type = parseDType(text))
    return *type;
  if (const auto integer = parseNumber<int64_t>(text))
    return *integer;
  if (const auto large = text.starts_with("0x") ? parseNumber<uint64_t>(text.substr(2), 16)
                                                : parseNumber<uint64_t>(text))
    return *large;
  if (const auto real = parseNumber<double>(text))
    return *real;
  return text;
}

std::vector<std::string_view> definableNames(const Signature &signature) {
  std::vector<std::string_view> names(signature.sizes.begin(), signature.sizes.end());
  for (const Parameter &parameter : signature.parameters)
    if (!parameter.isTensor() || parameter.optional)
      names.push_back(parameter.name);
  return names;
}

} // namespace

std::vector<KernelOptions> eachCallOf(KernelOptions options) {
  if (options.capture.empty() && observation::isCapture(options.file))
    options.capture = std::exchange(options.file, "");
  if (options.capture.empty())
    return {options};
  std::vector<std::string> kernels;
  if (!options.kernel.empty())
    kernels = {options.kernel};
  else if (!options.file.empty())
    kernels = loadLibrary(options.file).kernelNames();

  std::vector<KernelOptions> calls;
  for (const std::filesystem::path &record : observation::listCaptured(options.capture))
    if (kernels.empty() || std::ranges::count(kernels, observation::readRecord(record).kernel))
      calls.emplace_back(options).capture = record;
  if (calls.empty())
    fail("{} holds no call of {}", options.capture, fmt::join(kernels, " or "));
  return calls;
}

Selection::Selection(const KernelOptions &options, bool takesRanges)
    : captured(options.capture.empty()
                   ? std::nullopt
                   : std::make_optional<observation::CapturedCall>(options.capture)),
      library(captured ? libraryFor(*captured, options.file) : loadLibrary(options.file)),
      kernel(library.kernel(captured ? captured->record().kernel : chooseKernel(library, options))),
      signature(kernel.signature()),
      arguments(signature.parameters.size() + signature.sizes.size()) {
  if (captured)
    arguments = captured->argumentsFor(signature);
  if (captured && options.retune)
    reopenTunedConstants();
  for (const std::string_view definition : options.definitions) {
    const size_t equals = definition.find('=');
    define(definition.substr(0, equals), definition.substr(equals + 1));
  }
  if (!ranges.empty() && !takesRanges)
    fail("{}: '{}' needs one value; only kiln build --emit c takes a range", signature.name,
         nameAt(signature, ranges[0].position));
}

void Selection::refuseToOverwrite(const std::filesystem::path &output) const {
  for (const std::filesystem::path &input : library.files())
    command::refuseToOverwrite(output, input);
}

/// A computed default may depend on one of them.
void Selection::reopenTunedConstants() {
  for (size_t i = 0; i < signature.parameters.size(); ++i)
    if (const Parameter &parameter = signature.parameters[i];
        parameter.isTunable() ||
        (parameter.kind == Parameter::Kind::Constant && parameter.computedDefault))
      arguments[i] = {};
}

explain::Values Selection::values() const {
  explain::Values values;
  std::vector<Argument> known;
  const auto &parameters = signature.parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Argument argument = arguments[i];
    if (std::holds_alternative<std::monostate>(argument) && i < parameters.size() &&
        parameters[i].defaultValue)
      argument = argumentOf(*parameters[i].defaultValue);
    known.push_back(argument);
    std::visit(
        [&]<class T>(const T &value) {
          if constexpr (std::is_integral_v<T>)
            values.integers[nameAt(signature, i)] = value;
          else if constexpr (std::is_same_v<T, Tensor>)
            values.tensors[nameAt(signature, i)] = value;
        },
        argument);
  }
  values.sizes = sizesOf(known);
  return values;
}

void Selection::define(std::string_view name, std::string_view text) {
  if (const auto names = definableNames(kernel.signature()); !std::ranges::count(names, name))
    fail("{}: -D cannot set '{}'; it can set {}", signature.name, name,
         names.empty() ? "nothing" : fmt::to_string(fmt::join(names, ", ")));
  const size_t position = positionOf(signature, name).value();
  const Argument value = parseValue(text);
  std::erase_if(ranges, [&](const driver::Range &range) { return range.position == position; });
  if (const size_t dots = text.find(".."); dots != std::string_view::npos) {
    const auto first = parseNumber<int64_t>(text.substr(0, dots)),
               last = parseNumber<int64_t>(text.substr(dots + 2));
    if (first && last) {
      ranges.push_back({position, *first, *last});
      arguments[position] = {};
      return;
    }
  }
  if (position >= signature.parameters.size() || !signature.parameters[position].isTensor()) {
    arguments[position] = value;
    return;
  }
  const auto *present = std::get_if<bool>(&value);
  if (!present)
    fail("{}: '{}' is an optional tensor, so -D takes True or False, but got {}", signature.name,
         name, describe(value));
  signature.parameters[position].optional = !*present;
}

} // namespace kiln::command
