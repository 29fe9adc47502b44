#include "weft/python/native/stores.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "weft/base/fork.h"
#include "weft/python/native/errors.h"
#include "weft/python/native/interpreter.h"
#include "weft/python/native/waiting.h"

namespace weft::python {
namespace {

using Bytes = std::vector<uint8_t>;
using Keys = std::vector<std::string>;

// Ctrl-C is seen between two waits of this length.
constexpr absl::Duration kSlice = absl::Milliseconds(100);

Bytes ToBytes(std::string_view text) { return {text.begin(), text.end()}; }

std::string_view ToText(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The store may be written in Python, and a join that Ctrl-C has left behind
// may outlast the interpreter.
class TorchLauncherStore final : public LauncherStore {
 public:
  TorchLauncherStore(c10::intrusive_ptr<c10d::Store> store, std::string host)
      : store_(std::move(store)), host_(std::move(host)) {}

  ~TorchLauncherStore() override {
    if (!WhileInterpreterLives([this] { store_.reset(); })) {
      Abandon(std::move(store_));
    }
  }

  absl::Status Set(std::string_view key, std::string_view value) override {
    return Try([&] { store_->set(std::string(key), ToBytes(value)); });
  }

  absl::StatusOr<std::optional<std::string>> Find(
      std::string_view key) override {
    std::optional<std::string> value;
    absl::Status status = Try([&] {
      const std::string name(key);
      if (store_->check({name})) value = store_->get_to_str(name);
    });
    if (!status.ok()) return status;
    return value;
  }

  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) override {
    int64_t sum = 0;
    absl::Status status =
        Try([&] { sum = store_->add(std::string(key), amount); });
    if (!status.ok()) return status;
    return sum;
  }

  std::string host() const override { return host_; }

 private:
  static absl::Status Try(absl::FunctionRef<void()> call) {
    absl::Status status = absl::CancelledError("the process is ending");
    WhileInterpreterLives([&] {
      try {
        call();
        status = absl::OkStatus();
      } catch (const std::exception&) {
        status = CurrentError(absl::StatusCode::kUnavailable);
      }
    });
    return status;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  const std::string host_;
};

class JobStore final : public c10d::Store {
 public:
  explicit JobStore(std::shared_ptr<Group> world) : world_(std::move(world)) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::make_intrusive<JobStore>(*this);
  }

  void set(const std::string& key, const Bytes& value) override {
    Check(world_->job()->store().Set(key, ToText(value)));
  }

  // A missing key matches "", and otherwise echoes what was expected.
  Bytes compareSet(const std::string& key, const Bytes& expected,
                   const Bytes& desired) override {
    const auto exchange = [&](std::optional<std::string_view> from) {
      return Check(world_->job()->store().CompareAndSet(
                       key, from, ToText(desired), Lifetime::kStore))
          .value;
    };
    std::optional<std::string> value = exchange(ToText(expected));
    if (!value && expected.empty()) value = exchange(std::nullopt);
    return value ? ToBytes(*value) : expected;
  }

  Bytes get(const std::string& key) override {
    return ToBytes(Await({key}, getTimeout()).front());
  }

  int64_t add(const std::string& key, int64_t amount) override {
    return Check(world_->job()->store().Add(key, amount));
  }

  bool deleteKey(const std::string& key) override {
    return Check(world_->job()->store().Delete(key));
  }

  bool check(const Keys& keys) override {
    const absl::Status status =
        world_->job()->store().Wait(keys, absl::ZeroDuration());
    if (!absl::IsDeadlineExceeded(status)) Check(status);
    return status.ok();
  }

  int64_t getNumKeys() override {
    return Check(world_->job()->store().Count(""));
  }

  void wait(const Keys& keys) override { Await(keys, getTimeout()); }

  void wait(const Keys& keys,
            const std::chrono::milliseconds& timeout) override {
    Await(keys, timeout);
  }

 private:
  std::vector<std::string> Await(const Keys& keys,
                                 std::chrono::milliseconds timeout) const {
    const absl::Time deadline = timeout == Store::kNoTimeout
                                    ? absl::InfiniteFuture()
                                    : absl::Now() + absl::FromChrono(timeout);
    while (true) {
      const absl::Duration slice =
          std::clamp(deadline - absl::Now(), absl::ZeroDuration(), kSlice);
      absl::StatusOr<std::vector<std::string>> values;
      Block([&] { values = world_->job()->store().MultiGet(keys, slice); },
            [] {});
      if (!absl::IsDeadlineExceeded(values.status())) {
        return Check(std::move(values));
      }
      if (slice < kSlice) {
        C10_THROW_ERROR(
            DistStoreError,
            absl::StrCat("nobody set the keys ", absl::StrJoin(keys, ", "),
                         " in ", timeout.count(), " ms"));
      }
    }
  }

  const std::shared_ptr<Group> world_;
};

}  // namespace

std::shared_ptr<LauncherStore> AsLauncherStore(
    c10::intrusive_ptr<c10d::Store> store, std::string host) {
  return std::make_shared<TorchLauncherStore>(std::move(store),
                                              std::move(host));
}

c10::intrusive_ptr<c10d::Store> AsTorchStore(std::shared_ptr<Group> world) {
  return c10::make_intrusive<JobStore>(std::move(world));
}

}  // namespace weft::python
