// Markdown tables and SVG bar charts, in which any text stays text.
#pragma once

#include <string>
#include <vector>

namespace kiln::bench {

/// On one line, with nothing that Markdown or GitHub would act on.
std::string escapeMarkdown(std::string_view text);

/// The first row is the heading. `alignments` has an `l` or an `r` for each column.
std::string markdownTable(const std::vector<std::vector<std::string>> &rows,
                          std::string_view alignments);

struct Bar {
  enum class Tone : uint8_t { Good, Neutral, Bad };

  std::string label;
  double value = 0;
  /// Written after the bar.
  std::string caption;
  Tone tone = Tone::Neutral;
};

/// Horizontal bars of ratios, against a line at 1. Those far beyond it are cut short.
struct Chart {
  std::string title;
  std::string subtitle;
  std::string axis;
  std::vector<Bar> bars;
};

std::string toSvg(const Chart &chart);

} // namespace kiln::bench
