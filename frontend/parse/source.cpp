#include "frontend/parse/source.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

namespace kiln::frontend {
namespace {

bool startsCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

/// The part of a line around a column, and below it a caret. Tabs are kept so that the two align.
std::string underline(StringRef line, unsigned column) {
  constexpr unsigned reach = 100;
  const unsigned first = column > reach ? column - reach / 2 : 0;
  std::string shown = first ? "..." : "";
  std::string margin(shown.size(), ' ');
  unsigned current = 0;
  for (const char byte : line) {
    current += startsCharacter(byte) ? 1 : 0;
    if (current < first)
      continue;
    if (current > column + reach) {
      shown += "...";
      break;
    }
    const bool control = llvm::isASCII(byte) && !llvm::isPrint(byte) && byte != '\t';
    shown += control ? ' ' : byte;
    if (current < column && startsCharacter(byte))
      margin += byte == '\t' ? '\t' : ' ';
  }
  return fmt::format("\n  {}\n  {}^", shown, margin);
}

} // namespace

Source::Source(std::string name, StringRef bytes) : name(std::move(name)) {
  bytes.consume_front("\xef\xbb\xbf");
  for (size_t i = 0; i < bytes.size(); ++i)
    if (!bytes.substr(i).starts_with("\r\n"))
      text += bytes[i] == '\r' ? '\n' : bytes[i];
}

void Position::advance(StringRef text) {
  for (const char byte : text) {
    line += byte == '\n' ? 1 : 0;
    column = byte == '\n' ? 1 : column + (startsCharacter(byte) ? 1 : 0);
  }
}

std::string pointAt(StringRef name, StringRef text, unsigned line, unsigned column,
                    StringRef message) {
  std::string result = fmt::format("{}:{}:{}: {}", name, line, column, message);
  for (unsigned skipped = 1; skipped < line && !text.empty(); ++skipped)
    text = text.split('\n').second;
  if (!text.empty())
    result += underline(text.split('\n').first, column);
  return llvm::json::isUTF8(result) ? result : llvm::json::fixUTF8(result);
}

void raiseAt(Position position, StringRef message) {
  throw Error(pointAt(position.source->name, position.source->text, position.line, position.column,
                      "error: " + message.str()));
}

std::string didYouMean(StringRef name, ArrayRef<StringRef> candidates) {
  constexpr size_t longestName = 64;
  if (name.size() > longestName)
    return "";
  // Any one letter is one edit from any other, so the shortest names match only by their case.
  unsigned nearest = name.size() < 3 ? 1 : 2 + name.size() / 4;
  StringRef best;
  for (const StringRef candidate : candidates) {
    const unsigned distance = name.edit_distance_insensitive(candidate, true, nearest + 1);
    if (candidate != name && (distance < nearest || (distance == nearest && candidate < best))) {
      nearest = distance;
      best = candidate;
    }
  }
  return best.empty() ? "" : fmt::format("; did you mean '{}'?", best);
}

std::string counted(size_t count, StringRef one, StringRef many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

} // namespace kiln::frontend
