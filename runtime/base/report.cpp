#include "runtime/base/report.h"

#include "runtime/base/error.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

namespace kiln {
namespace {

size_t elementsOf(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

size_t elementsOf(const Message &message) {
  size_t count = 0;
  for (const Message::Value &value : message.values)
    count += elementsOf(value.shape);
  return count;
}

/// Nests the cells in brackets, one row a line, as NumPy does.
void appendTile(std::string &line, std::span<const std::string> cells,
                std::span<const int64_t> shape, size_t width, size_t indent) {
  if (shape.empty()) {
    line += fmt::format("{:>{}}", cells.front(), width);
    return;
  }
  const auto inner = shape.subspan(1);
  const std::string gap =
      inner.empty() ? " " : std::string(inner.size(), '\n') + std::string(indent + 1, ' ');
  line += '[';
  for (int64_t i = 0; i < shape.front(); ++i) {
    if (i > 0)
      line += gap;
    appendTile(line, cells.subspan(i * elementsOf(inner)), inner, width, indent + 1);
  }
  line += ']';
}

} // namespace

std::string formatScalar(Bits bits, DType type) {
  if (type == DType::Bool)
    return bits ? "True" : "False";
  if (!isFloat(type))
    return isSigned(type) ? fmt::to_string(toInteger(bits, type)) : fmt::to_string(bits);
  const double exact = toDouble(bits, type);
  if (std::isnan(exact))
    return "nan";
  double shown = exact;
  // Whole digits are never dropped: 448 in `e4m3` is not shown as 400.
  const int whole =
      std::abs(exact) < 1e16 ? static_cast<int>(fmt::formatted_size("{:.0f}", std::abs(exact))) : 1;
  for (int digits = whole; digits < 17; ++digits) {
    const double rounded = std::strtod(fmt::format("{:.{}g}", exact, digits).c_str(), nullptr);
    if (fromDouble(rounded, type) == bits) {
      shown = rounded;
      break;
    }
  }
  const std::string text = fmt::to_string(shown);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string formatMessage(const Message &message, std::span<const Bits> elements) {
  std::string line = message.text.front();
  for (size_t i = 0; i < message.values.size(); ++i) {
    const auto &[type, shape] = message.values[i];
    std::vector<std::string> cells;
    size_t width = 0;
    for (const Bits bits : elements.first(elementsOf(shape)))
      width = std::max(width, cells.emplace_back(formatScalar(bits, type)).size());
    elements = elements.subspan(cells.size());
    appendTile(line, cells, shape, width, line.size() - (line.rfind('\n') + 1));
    line += message.text[i + 1];
  }
  return line;
}

void raiseAssert(const Message &message) {
  const std::string &text = message.text.front();
  fail("{}: error: assertion failed{}{}", message.where, text.empty() ? "" : ": ", text);
}

void Reports::show(const std::string &line) {
  if (sink)
    return sink(line);
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void Reports::print(const Message &message, std::span<const Bits> elements) {
  const std::scoped_lock lock(mutex);
  show(formatMessage(message, elements));
}

void Reports::redirectPrints(std::function<void(const std::string &)> newSink) {
  const std::scoped_lock lock(mutex);
  sink = std::move(newSink);
}

uint64_t Reports::enroll(std::span<const Message> added) {
  const std::scoped_lock lock(mutex);
  messages.insert(messages.end(), added.begin(), added.end());
  return messages.size() - added.size() + 1;
}

uint64_t *Reports::buffer() {
  const std::scoped_lock lock(mutex);
  if (!words)
    words = allocate();
  return words;
}

void Reports::raiseFailure() {
  if (!hasFailure())
    return;
  const std::scoped_lock lock(mutex);
  if (const uint64_t code = std::atomic_ref(words[failureWord]).exchange(0))
    raiseAssert(messages.at(code - 1));
}

void Reports::showPrintsAfter(const std::function<void()> &run) {
  const std::scoped_lock turn(printingTurn);
  run();
  drainPrints();
}

void Reports::reportAfter(const std::function<void()> &run) {
  const std::scoped_lock turn(printingTurn);
  try {
    run();
  } catch (const Error &) {
    drainPrints();
    raiseFailure();
    throw;
  } catch (...) {
    // An interrupted call leaves nothing for the next to report.
    drainPrints();
    if (hasFailure())
      std::atomic_ref(words[failureWord]).store(0);
    throw;
  }
  drainPrints();
  raiseFailure();
}

void Reports::drainPrints() {
  const std::scoped_lock lock(mutex);
  uint64_t *const report = words;
  if (!report)
    return;
  const uint64_t claimed = std::atomic_ref(report[claimedWord]).exchange(0);
  const std::span records(report + firstRecord,
                          std::min<uint64_t>(claimed, reportWords - firstRecord));
  // A record that did not fit is missing, or cut off at the end.
  for (auto rest = records; !rest.empty() && rest.front() - 1 < messages.size();) {
    const Message &message = messages[rest.front() - 1];
    const size_t count = elementsOf(message);
    if (count >= rest.size())
      break;
    show(formatMessage(message, rest.subspan(1, count)));
    rest = rest.subspan(1 + count);
  }
  std::ranges::fill(records, 0);
  if (claimed > records.size())
    fmt::print(stderr,
               "warning: the print buffer overflowed: programs printed {} words, and only the "
               "first {} are shown\n",
               claimed, records.size());
}

} // namespace kiln
