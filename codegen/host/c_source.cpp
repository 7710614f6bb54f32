// Of the user's text, only the function's name becomes C code. Parameters are named in comments,
// since any word may be a keyword or a macro, and strings are escaped wherever they stand.
#include "codegen/host/c_source.h"

#include "runtime/base/derivation.h"
#include "runtime/base/error.h"
#include "runtime/base/formula.h"

#include <fmt/ranges.h>

#include <ranges>

namespace kiln::codegen {
namespace {

using Kind = Exported::Input::Kind;

/// A parameter of the C function.
struct CParameter {
  Exported::Input input;
  std::string type;
  std::string comment;
};

std::string show(const Literal &literal) {
  const auto *text = std::get_if<std::string>(&literal);
  return text ? fmt::format("{:?}", *text) : describe(argumentOf(literal));
}

CParameter tensorParameter(const Signature &signature, size_t position, DType element) {
  const Parameter &parameter = signature.parameters[position];
  std::vector<std::string> extents;
  for (const SizeExpr &extent : parameter.shape)
    extents.push_back(Formula(extent, signature).text(signature));
  std::string type = fmt::format("{}[{}]", nameOf(element), fmt::join(extents, ", "));
  if (parameter.kind != Parameter::Kind::In)
    type = fmt::format("{}[{}]", parameter.kind == Parameter::Kind::Out ? "Out" : "InOut", type);
  return {{Kind::Tensor, position}, "const kiln_tensor *", parameter.name + ": " + type};
}

CParameter scalarParameter(const Parameter &parameter, size_t position, DType type) {
  std::string comment = fmt::format("{}: {}", parameter.name, nameOf(type));
  if (parameter.defaultValue)
    comment += " = " + show(*parameter.defaultValue);
  if (isFloat(type))
    return {{Kind::Real, position}, type == DType::F64 ? "double" : "float", comment};
  if (type == DType::Bool)
    return {{Kind::Integer, position}, "bool", comment};
  return {{isSigned(type) ? Kind::Integer : Kind::Natural, position},
          fmt::format("{}int{}_t", isSigned(type) ? "" : "u", 8 * bytesOf(type)),
          comment};
}

std::vector<CParameter> parametersOf(const Exported &kernel) {
  const Signature &signature = kernel.signature;
  const Instance &instance = kernel.variants.front().guard.instance;
  std::vector<CParameter> parameters;
  std::set<std::string> given;
  for (const auto &[name, value] : kernel.constants)
    given.insert(name);
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter &parameter = signature.parameters[i];
    if (parameter.kind > Parameter::Kind::Scalar || instance.absent.contains(parameter.name))
      continue;
    const auto *named = std::get_if<std::string>(&parameter.element);
    const DType type =
        named ? std::get<DType>(instance.constants.at(*named)) : std::get<DType>(parameter.element);
    parameters.push_back(parameter.isTensor() ? tensorParameter(signature, i, type)
                                              : scalarParameter(parameter, i, type));
    given.insert(parameter.name);
  }
  for (const std::string &size : signature.sizes) {
    if (Derivation(signature, given).expand({size}))
      continue;
    parameters.push_back({{Kind::Integer, *positionOf(signature, size)}, "int64_t", size});
    given.insert(size);
  }
  return parameters;
}

std::string declarationOf(const Exported &kernel, std::string_view name,
                          std::span<const CParameter> parameters) {
  std::string text = fmt::format("/// Puts the kernel `{}`, compiled for {}, into the stream.\n",
                                 kernel.signature.name, cardOf(kernel.target).name);
  for (const auto &[constant, first] : kernel.menus.front().first.instance.constants) {
    std::set<Literal> values;
    for (const auto &[guard, menu] : kernel.menus)
      values.insert(guard.instance.constants.at(constant));
    text += fmt::format("///   {} = {}\n", constant,
                        fmt::join(values | std::views::transform(show), " or "));
  }
  text += "/// Returns 0, or else leaves the reason for `kiln_error`.\n";
  text += fmt::format("int {}_launch(kiln_device *, kiln_stream", name);
  std::string comment;
  for (const CParameter &parameter : parameters)
    text += fmt::format(",{}\n    {}", std::exchange(comment, " // " + parameter.comment),
                        parameter.type);
  return fmt::format(R"(#include <kiln.h>

#ifdef __cplusplus
extern "C" {{
#endif

{});{}

#ifdef __cplusplus
}}
#endif
)",
                     text, comment);
}

/// A string literal for each line. A question mark could start a trigraph.
std::string quoted(std::string_view text) {
  std::string literal = "    \"";
  for (const unsigned char byte : text) {
    if (byte == '\n')
      literal += "\\n\"\n    \"";
    else if (byte == '\t')
      literal += "\\t";
    else if (byte == '"' || byte == '\\' || byte == '?')
      literal += {'\\', static_cast<char>(byte)};
    else if (byte < ' ' || byte > '~')
      literal += fmt::format("\\{:03o}", byte);
    else
      literal += static_cast<char>(byte);
  }
  return literal + '"';
}

std::string listed(std::string_view bytes) {
  constexpr size_t perLine = 24;
  std::string list;
  for (size_t i = 0; i < bytes.size(); ++i)
    list += fmt::format("{}{},", i % perLine ? " " : "\n    ", static_cast<uint8_t>(bytes[i]));
  return list;
}

std::string definitionOf(const Exported &kernel, std::string_view name,
                         std::span<const CParameter> parameters) {
  constexpr std::array members = {"tensor", "integer", "natural", "real"};
  std::string ptx, head, body;
  for (const Variant &variant : kernel.variants)
    ptx += quoted(variant.ptx) + ",\n";
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto &[input, type, comment] = parameters[i];
    head += fmt::format(",\n    {}{}p{}", type, type.ends_with('*') ? "" : " ", i);
    body += fmt::format("  arguments[{0}].{1} = p{0};\n", i,
                        members.at(static_cast<size_t>(input.kind)));
  }
  return fmt::format(R"(
#pragma GCC diagnostic ignored "-Woverlength-strings"
static const char *const {name}_ptx[] = {{
{ptx}}};

static const unsigned char {name}_description[] = {{{description}
}};

int {name}_launch(kiln_device *device, kiln_stream stream{head}) {{
  static kiln_kernel kernel = {{{name}_description, sizeof {name}_description, {name}_ptx, NULL}};
  kiln_argument arguments[{count}] = {{{{NULL}}}};
{body}  return kiln_call(&kernel, device, stream, arguments);
}}
)",
                     fmt::arg("name", name), fmt::arg("ptx", ptx),
                     fmt::arg("description", listed(saveDescription(kernel))),
                     fmt::arg("head", head), fmt::arg("body", body),
                     fmt::arg("count", std::max<size_t>(parameters.size(), 1)));
}

bool isIdentifier(std::string_view name) {
  return !name.empty() && !std::isdigit(static_cast<unsigned char>(name.front())) &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

void requireIdentifier(std::string_view name) {
  if (!isIdentifier(name))
    fail("{:?} cannot be a name in C, which takes letters, digits and underscores", name);
}

} // namespace

CSource emitC(Exported kernel, std::string_view name) {
  requireIdentifier(name);
  // MLIR input can have any names, and these go into comments.
  const Signature &signature = kernel.signature;
  requireIdentifier(signature.name);
  for (size_t i = 0; i < signature.parameters.size() + signature.sizes.size(); ++i)
    if (nameAt(signature, i) != "...")
      requireIdentifier(nameAt(signature, i));

  const std::vector<CParameter> parameters = parametersOf(kernel);
  for (const CParameter &parameter : parameters)
    kernel.inputs.push_back(parameter.input);
  const std::string heading = fmt::format("{} Link with -lkiln_runtime.\n", cSignature);
  const std::string declaration = declarationOf(kernel, name, parameters);
  return {heading + "#pragma once\n\n" + declaration,
          heading + declaration + definitionOf(kernel, name, parameters)};
}

} // namespace kiln::codegen
