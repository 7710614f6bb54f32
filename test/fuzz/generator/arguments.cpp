#include "test/fuzz/generator/arguments.h"

#include "runtime/base/error.h"
#include "test/fuzz/generator/random.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <sstream>

namespace kiln::fuzz {
namespace {

/// Bytes before and after a view, in which a stray store shows. A multiple of any alignment.
constexpr int64_t margin = 1024;
/// A NaN in every float type, so that a stray load shows too.
constexpr std::byte pattern{0xff};

Bits anyFloat(Random &random, DType type) {
  const double tiny = toDouble(1, type);
  const double ordinary = std::ldexp(random.between(-(1 << 25), 1 << 25), random.between(-30, -15));
  if (random.percent(15))
    return fromDouble(random.oneOf<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0, tiny, -1.5}),
                      type);
  return random.percent(20) ? random.bits() : fromDouble(ordinary, type);
}

Bits anyInteger(Random &random, DType type) {
  const Bits sign = Bits{1} << (8 * bytesOf(type) - 1);
  if (random.percent(15))
    return random.oneOf<Bits>({0, ~Bits{0}, sign, sign - 1});
  return random.percent(50) ? random.bits() : random.between(-70, 70);
}

Bits anyValue(Random &random, DType type) {
  if (type == DType::Bool)
    return random.below(2);
  return isFloat(type) ? anyFloat(random, type) : anyInteger(random, type);
}

Shape parseList(const std::string &text) {
  Shape list;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');)
    list.push_back(std::stoll(item));
  return list;
}

using Fields = std::map<std::string, std::string>;

/// The `key=value` words of a comment. A word without `=` is the `type`.
Fields parseFields(const std::string &comment) {
  Fields fields;
  std::istringstream stream(comment);
  for (std::string word; stream >> word;) {
    const size_t equals = word.find('=');
    fields[equals == std::string::npos ? "type" : word.substr(0, equals)] = word.substr(equals + 1);
  }
  return fields;
}

TensorArgument parseTensor(const std::string &name, bool written, const Fields &fields) {
  TensorArgument tensor{name,
                        written,
                        parseDType(fields.at("type")).value(),
                        parseList(fields.at("shape")),
                        parseList(fields.at("strides")),
                        std::stoll(fields.at("offset"))};
  if (const std::string &values = fields.at("values"); values != "any")
    tensor.values = {std::stoll(values), std::stoll(values.substr(values.find("..") + 2))};
  if (fields.contains("tolerance"))
    tensor.tolerance = std::stod(fields.at("tolerance"));
  if (tensor.shape.size() > maxRank || tensor.shape.size() != tensor.strides.size() ||
      tensor.offset < 0 || (tensor.values && tensor.values->first > tensor.values->second))
    throw std::invalid_argument(name);
  return tensor;
}

Argument parseScalar(const std::string &text) {
  if (text == "True" || text == "False")
    return text == "True";
  if (text.find('.') != std::string::npos)
    return std::stod(text);
  return int64_t{std::stoll(text)};
}

/// In bytes from the start of the block.
int64_t placeOfFirst(const TensorArgument &tensor) {
  int64_t first = tensor.offset;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    first -=
        std::max<int64_t>(tensor.shape[axis] - 1, 0) * std::min<int64_t>(tensor.strides[axis], 0);
  return margin + first * bytesOf(tensor.type);
}

} // namespace

int64_t elementsOf(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string TensorArgument::comment() const {
  return fmt::format("{} shape={} strides={} offset={} values={}{}", nameOf(type),
                     fmt::join(shape, ","), fmt::join(strides, ","), offset,
                     values ? fmt::format("{}..{}", values->first, values->second) : "any",
                     tolerance > 0 ? fmt::format(" tolerance={:.3g}", tolerance) : "");
}

std::vector<int64_t> TensorArgument::places() const {
  std::vector<int64_t> all{placeOfFirst(*this)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t place : all)
      for (int64_t i = 0; i < shape[axis]; ++i)
        longer.push_back(place + i * strides[axis] * bytesOf(type));
    all = std::move(longer);
  }
  return all;
}

Bytes TensorArgument::initialBlock() const {
  const std::vector<int64_t> all = places();
  Bytes block((all.empty() ? placeOfFirst(*this) : std::ranges::max(all)) + margin, pattern);
  Random random(std::accumulate(name.begin(), name.end(), all.size(),
                                [](uint64_t seed, char letter) { return seed * 131 + letter; }));
  for (const int64_t place : all)
    storeBits(&block[place], type,
              values ? evaluate({Opcode::Cast, DType::I64, type},
                                random.between(values->first, values->second))
                     : anyValue(random, type));
  return block;
}

Tensor TensorArgument::viewOf(std::byte *block) const {
  return {block + placeOfFirst(*this), type, Dims(shape), Dims(strides)};
}

Arguments::Arguments(const std::string &source) {
  std::istringstream stream(source);
  std::string line;
  while (std::getline(stream, line) && !line.starts_with("def fuzz("))
    continue;
  while (std::getline(stream, line) && !line.starts_with(")")) {
    const size_t hash = line.find('#'), start = line.find_first_not_of(" \t");
    if (hash == std::string::npos || hash == start)
      continue;
    const std::string name = line.substr(start, line.find(':') - start);
    const Fields fields = parseFields(line.substr(hash + 1));
    try {
      if (fields.contains("value")) {
        scalars.emplace_back(name, parseScalar(fields.at("value")));
      } else if (fields.contains("same")) {
        const auto same = std::ranges::find(tensors, fields.at("same"), &TensorArgument::name);
        if (same == tensors.end())
          throw std::invalid_argument(name);
        aliases.emplace_back(name, same - tensors.begin());
      } else {
        tensors.push_back(parseTensor(name, line.find("Out[") < hash, fields));
      }
    } catch (const std::exception &) {
      fail("the comment on parameter {} does not describe an argument: {}", name, line);
    }
  }
}

} // namespace kiln::fuzz
