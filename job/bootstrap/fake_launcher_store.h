// A launcher's store in memory, for tests whose ranks are threads. Thread-safe.

#ifndef WEFT_JOB_BOOTSTRAP_FAKE_LAUNCHER_STORE_H_
#define WEFT_JOB_BOOTSTRAP_FAKE_LAUNCHER_STORE_H_

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "weft/job/launcher_store.h"

namespace weft::testing {

class FakeLauncherStore final : public LauncherStore {
 public:
  // What its clients share.
  struct Data {
    std::mutex mutex;
    std::map<std::string, std::string> values;
    std::map<std::string, int64_t> counters;
    int64_t changes = 0;  // The calls of Set and Add.
  };

  // Every call after the first `calls` fails, as if the process had died.
  explicit FakeLauncherStore(
      Data& data, std::string host = "",
      int64_t calls = std::numeric_limits<int64_t>::max())
      : data_(data), host_(std::move(host)), calls_left_(calls) {}

  absl::Status Set(std::string_view key, std::string_view value) override {
    const std::lock_guard lock(data_.mutex);
    if (calls_left_-- <= 0) return Gone();
    ++data_.changes;
    data_.values[std::string(key)] = value;
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<std::string>> Find(
      std::string_view key) override {
    const std::lock_guard lock(data_.mutex);
    if (calls_left_-- <= 0) return Gone();
    const auto found = data_.values.find(std::string(key));
    if (found == data_.values.end()) return std::nullopt;
    return found->second;
  }

  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) override {
    const std::lock_guard lock(data_.mutex);
    if (calls_left_-- <= 0) return Gone();
    ++data_.changes;
    return data_.counters[std::string(key)] += amount;
  }

  std::string host() const override { return host_; }

 private:
  static absl::Status Gone() {
    return absl::AbortedError("the client has gone");
  }

  Data& data_;
  const std::string host_;
  int64_t calls_left_;
};

}  // namespace weft::testing

#endif  // WEFT_JOB_BOOTSTRAP_FAKE_LAUNCHER_STORE_H_
