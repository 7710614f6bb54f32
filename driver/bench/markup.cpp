#include "driver/bench/markup.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kiln::bench {
namespace {

bool isControl(char c) { return static_cast<unsigned char>(c) < ' ' || c == 0x7f; }

std::string escapeXml(std::string_view text) {
  std::string escaped;
  for (char c : text)
    if (c == '&' || c == '<' || c == '>')
      escaped += fmt::format("&#{};", int{c});
    else
      escaped += isControl(c) ? ' ' : c;
  return escaped;
}

std::string svgText(double x, double y, std::string_view attributes, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" {}>{}</text>)"
                     "\n",
                     x, y, attributes, escapeXml(text));
}

/// Where the parts of a chart go, in pixels.
struct Frame {
  static constexpr double margin = 16, top = 64, row = 20, plot = 440;
  /// A generous average for 12-pixel text, which cannot be measured here.
  static constexpr double letter = 7;

  double left = margin, width = 0, bottom;
  /// The value at the right edge of the plot, and the distance between grid lines.
  double limit = 1, step;

  explicit Frame(const Chart &chart) : bottom(top + row * chart.bars.size()) {
    double captions = 0;
    for (const Bar &bar : chart.bars) {
      left = std::max(left, 1.5 * margin + letter * bar.label.size());
      captions = std::max(captions, letter * bar.caption.size());
      limit = std::max(limit, std::min(bar.value, 3.0));
    }
    step = limit > 1.5 ? 0.5 : 0.25;
    limit = step * std::ceil(limit / step);
    width = std::max({left + plot + captions, 1.3 * letter * chart.title.size(),
                      letter * chart.subtitle.size()}) +
            2 * margin;
  }

  double x(double value) const { return left + plot * std::min(value, limit) / limit; }
};

std::string drawGrid(const Frame &frame) {
  std::string svg;
  for (int line = 0; line * frame.step <= frame.limit; ++line) {
    double value = line * frame.step;
    svg += fmt::format(R"(<path d="M{:.1f} {}V{}" stroke="{}"/>)"
                       "\n",
                       frame.x(value), Frame::top - 4, frame.bottom + 4,
                       value == 1 ? "#1f2328" : "#d8dee4");
    svg += svgText(frame.x(value), frame.bottom + 18, R"(text-anchor="middle")",
                   fmt::format("{:g}", value));
  }
  return svg;
}

std::string drawBar(const Frame &frame, const Bar &bar, double y) {
  constexpr std::array colours = {"#2f81f7", "#9aa4af", "#e5662e"};
  return svgText(frame.left - 8, y + 14, R"(text-anchor="end")", bar.label) +
         fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="14" fill="{}" )"
                     R"(fill-opacity="0.85"/>)"
                     "\n",
                     frame.left, y + 3, frame.x(bar.value) - frame.left,
                     colours[static_cast<size_t>(bar.tone)]) +
         svgText(frame.x(frame.limit) + 10, y + 14, "", bar.caption);
}

} // namespace

std::string escapeMarkdown(std::string_view text) {
  std::string escaped;
  for (char c : text) {
    if (std::string_view("\\`*_[]<>|&~$#!").find(c) != std::string_view::npos)
      escaped += '\\';
    escaped += isControl(c) ? ' ' : c;
    // A backslash would not stop GitHub from taking it as a mention.
    if (c == '@')
      escaped += "&#8203;";
  }
  return escaped;
}

std::string markdownTable(const std::vector<std::vector<std::string>> &rows,
                          std::string_view alignments) {
  std::string table;
  for (const std::vector<std::string> &row : rows) {
    for (size_t column = 0; column < alignments.size(); ++column)
      table += "| " + (column < row.size() ? escapeMarkdown(row[column]) : "") + " ";
    table += "|\n";
    if (&row != &rows.front())
      continue;
    for (char alignment : alignments)
      table += alignment == 'r' ? "|--:" : "|---";
    table += "|\n";
  }
  return table;
}

std::string toSvg(const Chart &chart) {
  const Frame frame(chart);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
      R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="sans-serif" font-size="12" fill="#1f2328">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n",
      frame.width, frame.bottom + 50);
  svg += svgText(Frame::margin, 26, R"(font-size="15" font-weight="bold")", chart.title);
  svg += svgText(Frame::margin, 45, R"(fill="#59636e")", chart.subtitle);
  svg += drawGrid(frame);
  for (size_t i = 0; i < chart.bars.size(); ++i)
    svg += drawBar(frame, chart.bars[i], Frame::top + Frame::row * i);
  svg +=
      svgText(frame.x(frame.limit / 2), frame.bottom + 38, R"(text-anchor="middle")", chart.axis);
  return svg + "</svg>\n";
}

} // namespace kiln::bench
