#include "weft/tools/comparison/plot.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace weft::comparison {
namespace {

constexpr int kColumns = 4;
constexpr int kPanelWidth = 220;
constexpr int kPanelHeight = 190;
constexpr int kMargin = 14;
constexpr int kHeading = 56;

// Within a panel. The scale is logarithmic, so that a loss is as tall as the
// same gain.
double HeightOf(double ratio) {
  return 130 - 26 * std::log2(std::clamp(ratio, 0.5, 8.0));
}

std::string Text(double x, double y, std::string_view attributes,
                 std::string_view text) {
  return absl::StrFormat(
      "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes,
      absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}}));
}

std::string Panel(const Table& table) {
  constexpr double kLeft = 20;
  constexpr double kRight = kPanelWidth - 14;
  const auto peers = table.contenders.begin() + 1;
  std::string svg =
      Text(0, 14, R"(font-size="12" font-weight="bold")", table.title) +
      Text(0, 28, R"(font-size="10" fill="#59636e")",
           absl::StrCat(table.peers > 1 ? "against the faster of " : "against ",
                        absl::StrJoin(peers, peers + table.peers, ", ")));
  for (const int ratio : {1, 2, 4, 8}) {
    absl::StrAppendFormat(&svg, "<path d=\"M%g %.1fH%g\" stroke=\"%s\"/>\n",
                          kLeft, HeightOf(ratio), kRight,
                          ratio == 1 ? "#59636e" : "#e6e9ed");
    svg += Text(0, HeightOf(ratio) + 3, R"(font-size="9" fill="#59636e")",
                absl::StrCat(ratio, "x"));
  }
  const double step = (kRight - kLeft) / static_cast<double>(table.rows.size());
  double x = kLeft + step / 2;
  for (const Row& row : table.rows) {
    const auto [low, median, high] = RatioOf(table, row);
    absl::StrAppendFormat(
        &svg,
        "<path d=\"M%.1f %.1fV%.1f\" stroke=\"%s\" stroke-width=\"%.1f\"/>\n"
        "<path d=\"M%.1f %.1fV%.1f\" stroke=\"#1f2328\"/>\n",
        x, HeightOf(1), HeightOf(median), median < 1 ? "#d1742f" : "#4c8bd6",
        std::min(0.7 * step, 22.0), x, HeightOf(low), HeightOf(high));
    svg += Text(x, HeightOf(std::max(high, 1.0)) - 4,
                R"(font-size="10" text-anchor="middle")",
                absl::StrFormat("%.*f", median < 1.05 ? 2 : 1, median));
    svg += Text(x, 168, R"(font-size="9" text-anchor="middle" fill="#59636e")",
                absl::StrReplaceAll(row.label, {{" ", ""}, {"iB", ""}}));
    x += step;
  }
  return svg;
}

}  // namespace

std::string FormatPlot(const Tables& tables, const std::string& machine) {
  std::string panels;
  int count = 0;
  for (const Table& table : tables) {
    if (!table.plotted) continue;
    absl::StrAppendFormat(
        &panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n",
        kMargin + count % kColumns * kPanelWidth,
        kHeading + count / kColumns * kPanelHeight, Panel(table));
    ++count;
  }
  return absl::StrCat(
      absl::StrFormat(
          "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" "
          "font-family=\"sans-serif\" fill=\"#1f2328\">\n"
          "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
          kMargin + kColumns * kPanelWidth,
          kHeading + (count + kColumns - 1) / kColumns * kPanelHeight),
      Text(kMargin, 24, R"(font-size="16" font-weight="bold")",
           "How many times faster Weft is, with its checks on"),
      Text(kMargin, 42, R"(font-size="11" fill="#59636e")",
           absl::StrCat("float32, by size in bytes. Medians and quartiles of "
                        "interleaved rounds on ",
                        machine, ".")),
      panels, "</svg>\n");
}

}  // namespace weft::comparison
