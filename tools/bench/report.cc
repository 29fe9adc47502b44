#include "weft/tools/bench/report.h"

#include <cerrno>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace weft::bench {

std::string FormatReport(const absl::Status& status, const Json& fields) {
  Json json = {{"ok", status.ok()},
               {"error", status.ok() ? Json() : Json(status.message())}};
  json.update(fields);
  // Labels come from the environment, and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::Status WriteReport(std::string_view flag, const std::string& path,
                         std::string_view text) {
  if (path.empty()) return absl::OkStatus();
  std::ofstream file(path);
  file << text;
  file.close();
  if (file) return absl::OkStatus();
  return absl::ErrnoToStatus(
      errno, absl::StrCat(flag, ": cannot write \"", path, "\""));
}

}  // namespace weft::bench
