#include "runtime/observation/record.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/call/facts.h"
#include "runtime/call/transfer.h"

#include <nlohmann/json.hpp>

#include <bit>
#include <cmath>

namespace kiln::observation {
namespace {

using Json = nlohmann::json;
using Kind = Parameter::Kind;

constexpr size_t maxRecordBytes = 4 << 20;

std::string dump(const Json &json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

DType typeOf(const Json &name) {
  if (const auto type = parseDType(name.get<std::string>()))
    return *type;
  fail("{} is no element type", name.dump());
}

/// Nothing but a bool or a finite number has a value.
Json numberOf(const Argument &argument) {
  return std::visit(
      []<class T>(const T &value) -> Json {
        if constexpr (std::is_arithmetic_v<T>)
          return std::isfinite(value) ? Json(value) : Json();
        return {};
      },
      argument);
}

Json encode(const Literal &literal) {
  if (const auto *type = std::get_if<DType>(&literal))
    return {{"dtype", nameOf(*type)}};
  if (const auto *text = std::get_if<std::string>(&literal))
    return *text;
  if (const auto *real = std::get_if<double>(&literal); real && !std::isfinite(*real))
    return {{"bits", std::bit_cast<Bits>(*real)}};
  return numberOf(argumentOf(literal));
}

Literal decode(const Json &json) {
  if (json.contains("dtype"))
    return typeOf(json.at("dtype"));
  if (json.contains("bits"))
    return std::bit_cast<double>(json.at("bits").get<Bits>());
  if (json.is_boolean())
    return json.get<bool>();
  if (json.is_number_integer())
    return json.get<int64_t>();
  if (json.is_number_float())
    return json.get<double>();
  return json.get<std::string>();
}

Record parseRecord(const Json &json) {
  if (const int format = json.at("format"); format != captureFormat)
    fail("it has format {}, but this version of Kiln reads format {}", format, captureFormat);
  Record record{json.at("kernel"), json.at("uuid"), json.at("device"), json.at("source")};
  json.at("sizes").get_to(record.sizes);
  for (const auto &[name, value] : json.at("constants").items())
    record.constants[name] = decode(value);
  for (const auto &[name, value] : json.at("scalars").items())
    record.scalars[name] = {typeOf(value.at("dtype")), value.at("bits")};
  for (const auto &[name, value] : json.at("tensors").items())
    record.tensors[name] = {{value.at("path"), value.at("key")},
                            value.at("region"),
                            value.at("offset"),
                            value.at("strides"),
                            value.at("fresh")};
  return record;
}

RecordedTensor place(const Tensor &tensor, std::span<const ByteRange> regions) {
  RecordedTensor placed{.strides = {tensor.strides.begin(), tensor.strides.end()},
                        .fresh = tensor.fresh};
  if (tensor.elements() > 0) {
    placed.region = regionOf(tensor, regions);
    const std::byte *begin = regions[placed.region].begin;
    placed.offset = tensor.data - begin + skewOf(begin);
  }
  return placed;
}

DType scalarTypeOf(const Parameter &parameter, const Record &record) {
  const auto *name = std::get_if<std::string>(&parameter.element);
  return name ? std::get<DType>(record.constants.at(*name)) : std::get<DType>(parameter.element);
}

Json inputOf(const Stored &stored) {
  return {{"type", "safetensors"}, {"path", stored.path}, {"tensor_key", stored.key}};
}

} // namespace

bool RecordedScalar::isFinite() const { return std::isfinite(toDouble(bits, type)); }

Argument RecordedScalar::argument() const {
  if (type == DType::Bool)
    return bits != 0;
  if (isFloat(type))
    return toDouble(bits, type);
  return type == DType::U64 ? Argument(bits) : Argument(toInteger(bits, type));
}

Record recordOf(const Call &call) {
  const Signature &signature = call.signature;
  Record record{.kernel = signature.name,
                .device = call.device.name(),
                .constants = guardOf(signature, call.arguments).instance.constants};
  const std::vector<ByteRange> regions = regionsOf(call.arguments);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const std::string &name = nameAt(signature, i);
    if (i >= signature.parameters.size())
      record.sizes[name] = static_cast<int64_t>(call.bitsAt(i));
    else if (signature.parameters[i].kind == Kind::Scalar)
      record.scalars[name] = {scalarTypeOf(signature.parameters[i], record), call.bitsAt(i)};
    else if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
      record.tensors[name] = place(*tensor, regions);
  }
  return record;
}

std::string toJson(const Record &record) {
  Json constants = Json::object(), scalars = Json::object(), tensors = Json::object();
  for (const auto &[name, literal] : record.constants)
    constants[name] = encode(literal);
  for (const auto &[name, scalar] : record.scalars)
    scalars[name] = {{"dtype", nameOf(scalar.type)}, {"bits", scalar.bits}};
  for (const auto &[name, tensor] : record.tensors)
    tensors[name] = {{"path", tensor.stored.path}, {"key", tensor.stored.key},
                     {"region", tensor.region},    {"offset", tensor.offset},
                     {"strides", tensor.strides},  {"fresh", tensor.fresh}};
  return dump({{"format", captureFormat},
               {"kernel", record.kernel},
               {"uuid", record.uuid},
               {"device", record.device},
               {"source", record.source},
               {"sizes", record.sizes},
               {"constants", constants},
               {"scalars", scalars},
               {"tensors", tensors}},
              2);
}

Record readRecord(const std::filesystem::path &file) {
  const std::string text = readFile(file, maxRecordBytes);
  try {
    return parseRecord(Json::parse(text));
  } catch (const std::exception &error) {
    fail("cannot read {}: {}", file.string(), error.what());
  }
}

std::string toWorkload(const Record &record, const Signature &signature,
                       const std::string &inputsPath) {
  Json inputs = Json::object();
  for (const Parameter &parameter : signature.parameters)
    if (parameter.kind != Kind::Out && record.tensors.contains(parameter.name))
      inputs[parameter.name] = inputOf(record.tensors.at(parameter.name).stored);
  for (const auto &[name, scalar] : record.scalars)
    inputs[name] = scalar.isFinite()
                       ? Json{{"type", "scalar"}, {"value", numberOf(scalar.argument())}}
                       : inputOf({inputsPath, name});
  return dump({{"definition", record.kernel},
               {"workload", {{"uuid", record.uuid}, {"axes", record.sizes}, {"inputs", inputs}}},
               {"solution", nullptr},
               {"evaluation", nullptr}});
}

bool isWholeWorkload(std::string_view line) { return Json::accept(line); }

std::vector<std::string> readIndex(const std::filesystem::path &file) {
  std::ifstream stream = openFile(file);
  std::vector<std::string> uuids;
  size_t number = 0;
  for (std::string line; ++number, std::getline(stream, line);) {
    // The last line may be one that a process was killed in the middle of.
    if (line.find_first_not_of(" \t\r") == std::string::npos ||
        (stream.eof() && !isWholeWorkload(line)))
      continue;
    try {
      uuids.push_back(Json::parse(line).at("workload").at("uuid"));
    } catch (const Json::exception &error) {
      fail("cannot read line {} of {}: {}", number, file.string(), error.what());
    }
  }
  return uuids;
}

} // namespace kiln::observation
