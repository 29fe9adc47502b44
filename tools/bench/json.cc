#include "weft/tools/bench/json.h"

#include <optional>

#include "nlohmann/json.hpp"
#include "weft/tools/bench/report.h"

namespace weft::bench {
namespace {

Json ToJson(const std::optional<Measurement>& m) {
  if (!m) return nullptr;
  return {{"time_us", m->microseconds},
          {"algbw_gb_s", m->algbw},
          {"busbw_gb_s", m->busbw},
          {"wrong", m->wrong}};
}

Json ToJson(const Row& row) {
  const Case& c = row.what;
  const bool has_data = c.collective.kind != Kind::kBarrier;
  return {{"collective", c.collective.name},
          {"size", c.bytes()},
          {"count", c.count()},
          {"type", has_data ? Json(Name(c.dtype)) : Json()},
          {"op", c.op ? Json(Name(*c.op)) : Json()},
          {"root", c.collective.has_root() ? Json(c.root) : Json()},
          {"out_of_place", ToJson(row.out_of_place)},
          {"in_place", ToJson(row.in_place)}};
}

}  // namespace

std::string FormatJson(const Options& options, const ProcessGroup& group,
                       absl::Span<const std::string> devices,
                       absl::Span<const Row> rows, const absl::Status& status) {
  Json json = {{"backend", group.backend_name()},
               {"iters", options.iterations},
               {"warmup_iters", options.warmups},
               {"ranks", Json::array()},
               {"results", Json::array()}};
  for (const Member& member : group.members()) {
    json["ranks"].push_back({{"rank", member.job_rank},
                             {"host", member.host},
                             {"cluster", member.cluster},
                             {"device", devices[member.job_rank]}});
  }
  for (const Row& row : rows) json["results"].push_back(ToJson(row));
  return FormatReport(status, json);
}

}  // namespace weft::bench
