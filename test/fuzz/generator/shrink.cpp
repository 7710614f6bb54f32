#include "test/fuzz/generator/shrink.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <vector>

namespace kiln::fuzz {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t indentStep = 4;

size_t indentOf(const std::string &line) { return line.find_first_not_of(' '); }

std::string join(const Lines &lines) {
  std::string text;
  for (const std::string &line : lines)
    text += line + '\n';
  return text;
}

/// The first line after the block that line `header` opens, if it opens one.
size_t endOfBlock(const Lines &lines, size_t header) {
  size_t end = header + 1;
  while (end < lines.size() && !lines[end].empty() &&
         indentOf(lines[end]) > indentOf(lines[header]))
    ++end;
  return end;
}

Lines replaced(Lines lines, size_t begin, size_t end, const Lines &replacement) {
  lines.insert(lines.erase(lines.begin() + begin, lines.begin() + end), replacement.begin(),
               replacement.end());
  return lines;
}

/// The values (`v12`) that a text names.
std::set<std::string> valuesIn(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return !std::isalnum(letter); }, ' ');
  std::set<std::string> values;
  std::istringstream words(text);
  for (std::string word; words >> word;)
    if (word[0] == 'v' && word.find_first_not_of("0123456789", 1) == std::string::npos)
      values.insert(word);
  return values;
}

/// The smaller programs that a change at one line gives, boldest first.
std::vector<Lines> variationsAt(const Lines &lines, size_t at, bool shortenChains) {
  const std::string &line = lines[at];
  const size_t indent = indentOf(line), end = endOfBlock(lines, at);
  const std::string_view text = line.empty() ? "" : std::string_view(line).substr(indent);
  if (text.empty() || (indent == 0 && !text.starts_with("def ") && !text.starts_with("from ")))
    return {};

  const bool decorated = at > 0 && lines[at - 1].starts_with('@');
  const bool alone = at > 0 && endOfBlock(lines, at - 1) == end && lines[at - 1].ends_with(':');
  if (alone && text == "pass")
    return {};
  const bool spaced = indent == 0 && end < lines.size() && lines[end].empty();
  std::vector<Lines> variations = {
      replaced(lines, at - (decorated ? 1 : 0), end + (spaced ? 1 : 0),
               alone && indent > 0 ? Lines{line.substr(0, indent) + "pass"} : Lines{})};
  if (text.starts_with("if ")) {
    Lines body;
    for (size_t i = at + 1; i < end; ++i)
      body.push_back(lines[i].substr(std::min(indentStep, indentOf(lines[i]))));
    variations.push_back(replaced(lines, at, end, body));
  }
  if (const size_t equals = line.find(" = "); shortenChains && equals != std::string::npos)
    for (const std::string &operand : valuesIn(line.substr(equals)))
      if (line.substr(equals + 3) != operand)
        variations.push_back(replaced(lines, at, end, {line.substr(0, equals + 3) + operand}));
  return variations;
}

} // namespace

std::string shrink(const std::string &source, bool shortenChains,
                   const std::function<bool(const std::string &)> &stillFails) {
  Lines lines;
  std::istringstream stream(source);
  for (std::string line; std::getline(stream, line);)
    lines.push_back(line);
  // Last line first, so that uses go before their definitions.
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t at = lines.size(); at-- > 0; at = std::min(at, lines.size())) {
      for (Lines &variation : variationsAt(lines, at, shortenChains)) {
        if (stillFails(join(variation))) {
          lines = std::move(variation);
          changed = true;
          break;
        }
      }
    }
  }
  return join(lines);
}

} // namespace kiln::fuzz
