// A report for people: as a terminal table, as Markdown and as a chart.
#pragma once

#include "driver/bench/markup.h"
#include "driver/bench/report.h"

namespace kiln::bench {

/// The table is printed a case at a time, so that a run shows its progress.
std::string formatHeading(const Setup &setup, std::string_view family);
std::string formatRows(const Report &report, const Case &result);

std::string toMarkdown(const Report &report);
/// Kiln's speed over that of each case's best peer, or over the roofline's if it has none.
Chart toChart(const Report &report);

/// As in `interleaved graph replays, cold L2`.
std::string describe(const Method &method);
/// A failure's first line, which says what it is.
std::string_view headline(std::string_view failure);

} // namespace kiln::bench
