#include "weft/tools/comparison/json.h"

#include <optional>

#include "nlohmann/json.hpp"
#include "weft/tools/bench/report.h"

namespace weft::comparison {
namespace {

using bench::Json;

Json OrNull(double value) { return value == 0 ? Json() : Json(value); }

Json ToJson(const Quartiles& quartiles) {
  return {{"median", quartiles.median},
          {"low", quartiles.low},
          {"high", quartiles.high}};
}

Json ToJson(const Table& table, const Row& row) {
  Json results = Json::object();
  for (size_t i = 0; i < row.samples.size(); ++i) {
    if (row.samples[i].empty()) continue;
    Json& result = results[table.contenders[i]];
    result = ToJson(QuartilesOf(row.samples[i]));
    result["rounds"] = row.samples[i];
  }
  return {{"label", row.label},
          {"bytes", row.bytes == 0 ? Json() : Json(row.bytes)},
          {"results", results},
          {"ratio", table.peers == 0 ? Json() : ToJson(RatioOf(table, row))}};
}

Json ToJson(const Table& table) {
  Json json = {{"name", table.name},
               {"title", table.title},
               {"unit", table.unit},
               {"verdict", nullptr},
               {"rows", Json::array()}};
  if (const std::optional<Verdict> verdict = Judge(table)) {
    json["verdict"] = {{"met", verdict->met},
                       {"mean", OrNull(verdict->mean)},
                       {"worst", verdict->worst},
                       {"worst_row", verdict->worst_row},
                       {"least_mean", OrNull(table.target.mean)},
                       {"least_worst", OrNull(table.target.worst)},
                       {"ceiling", OrNull(table.target.ceiling)}};
  }
  for (const Row& row : table.rows) json["rows"].push_back(ToJson(table, row));
  return json;
}

}  // namespace

std::string FormatJson(const Tables& tables, const std::string& machine,
                       const absl::Status& status) {
  Json json = {{"machine", machine}, {"cases", Json::array()}};
  for (const Table& table : tables) json["cases"].push_back(ToJson(table));
  return bench::FormatReport(status, json);
}

}  // namespace weft::comparison
