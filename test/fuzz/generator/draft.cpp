#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

Draft::Draft(uint64_t seed)
    : random(seed), tileLimit(random.weighted<int64_t>({{2, 64}, {4, 256}, {3, 1024}, {1, 4096}})) {
  if (random.percent(20)) {
    matrixType = random.oneOf({DType::F16, DType::BF16});
    tileLimit = random.oneOf({4096, 8192});
  }
}

void Draft::block(const std::string &header, const std::function<void()> &contents) {
  if (header.find(" in grid(") != std::string::npos)
    gridLine = body.size();
  line("{}:", header);
  const Context outer = context;
  const size_t variableCount = variables.size();
  indent += 4;
  contents();
  if (body.back().ends_with(':'))
    line("pass");
  indent -= 4;
  variables.resize(variableCount);
  context = outer;
}

void Draft::hoist(const std::vector<std::string> &lines) {
  const std::string margin(body[gridLine].find_first_not_of(' '), ' ');
  for (const std::string &text : lines)
    body.insert(body.begin() + gridLine++, margin + text);
}

void Draft::prelude(const std::string &definition) {
  if (std::ranges::find(preludes, definition) == preludes.end())
    preludes.push_back(definition);
}

void Draft::parameter(const std::string &declaration, const std::string &comment) {
  if (comment.empty())
    defaulted.push_back(declaration + ",");
  else
    required.push_back(fmt::format("{},  # {}", declaration, comment));
}

std::string Draft::newName(std::string_view prefix) { return fmt::format("{}{}", prefix, names++); }

Size Draft::size(int64_t value) {
  if (sizes.contains(value - 1) && !sizes.contains(value) && random.percent(30))
    return {fmt::format("({} + 1)", sizes[value - 1]), value};
  return {sizes.try_emplace(value, fmt::format("N{}", sizes.size())).first->second, value};
}

Size Draft::constant(int64_t value) {
  if (random.percent(90))
    return {std::to_string(value), value, true};
  const std::string name = newName("C");
  parameter(fmt::format("{}: const = {}", name, value));
  return {name, value, true};
}

Value Draft::define(Value value) {
  const std::string name = newName("v");
  line("{} = {}", name, value);
  value.text = name;
  variables.push_back({value});
  return value;
}

std::string Draft::declare(const Buffer &buffer) {
  std::vector<std::string> extents;
  for (const Dimension &dimension : buffer.dimensions) {
    extents.push_back(dimension.extent.text);
    std::erase_if(sizes, [&](const auto &size) { return size.second == extents.back(); });
  }
  std::string element(nameOf(buffer.type()));
  if (random.percent(5)) {
    element = newName("T");
    required.push_back(element + ": dtype,");
  }
  std::string type = fmt::format("{}[{}]", element, fmt::join(extents, ", "));
  TensorArgument argument = buffer.argument;
  if (argument.written) {
    type = fmt::format("{}[{}]", buffer.inOut ? "InOut" : "Out", type);
    // Two devices may err in opposite directions, and the comment rounds.
    argument.tolerance = 2.02 * buffer.range.error;
  }
  return fmt::format("{}: {},  # {}", buffer.name(), type,
                     buffer.sameAs.empty() ? argument.comment() : "same=" + buffer.sameAs);
}

std::string Draft::finish() {
  std::vector<std::string> parameters;
  for (const Buffer &buffer : buffers)
    if (!buffer.isScratch)
      parameters.push_back(declare(buffer));
  // What is left of the sizes stands in no shape.
  for (const auto &[value, name] : sizes)
    parameter(name + ": i64", fmt::format("value={}", value));
  parameters.insert(parameters.end(), required.begin(), required.end());
  parameters.insert(parameters.end(), defaulted.begin(), defaulted.end());

  preludes.push_back(fmt::format("@kernel\ndef fuzz(\n    {}\n):\n{}\n",
                                 fmt::join(parameters, "\n    "), fmt::join(body, "\n")));
  return fmt::format("{}", fmt::join(preludes, "\n\n"));
}

} // namespace kiln::fuzz
