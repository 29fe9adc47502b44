// What store.h promises, held against every form of store. A new form adds a
// factory to the list at the end.

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/store/limits.h"
#include "weft/store/memory_store.h"
#include "weft/store/prefix_store.h"
#include "weft/store/store.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/store/test_recorder.h"
#include "weft/testing/harness/threads.h"

namespace weft {
namespace {

using ::absl::StatusCode;
using ::testing::ElementsAre;
using ::weft::testing::FailsWith;
using ::weft::testing::kTestTimeout;
using ::weft::testing::Recorder;
using Keys = std::vector<std::string>;
using Value = std::optional<std::string_view>;

constexpr absl::Duration kNow = absl::ZeroDuration();
// Long enough for another thread to start waiting, as a rule. No result depends
// on whether it has.
constexpr absl::Duration kMoment = absl::Milliseconds(20);

// Makes a new client of one store's data, which it keeps alive.
using Connector = std::function<std::unique_ptr<Store>()>;

struct Form {
  const char* name;
  Connector (*start)(const StoreLimits& limits);
};

class Conformance : public ::testing::TestWithParam<Form> {
 protected:
  Conformance() { Restart({}); }

  void Restart(const StoreLimits& limits) {
    connect_ = GetParam().start(limits);
    store_ = connect_();
  }

  std::string Peek(std::string_view key) {
    const absl::StatusOr<std::string> value = store_->Get(key, kNow);
    if (absl::IsDeadlineExceeded(value.status())) return "missing";
    return value.value_or(value.status().ToString());
  }

  Connector connect_;
  std::unique_ptr<Store> store_;
};

TEST_P(Conformance, KeepsAnyBytes) {
  std::string bytes;
  for (int i = 0; i < 256; ++i) bytes += static_cast<char>(i);
  const std::vector<Store::Entry> entries = {
      {bytes, "a"}, {"b", bytes}, {"", "c"}, {"d", ""}};
  ASSERT_OK(store_->MultiSet(entries, Lifetime::kStore));
  ASSERT_OK_AND_ASSIGN(const Keys values,
                       connect_()->MultiGet({"d", bytes, "b", "", "d"}, kNow));
  EXPECT_THAT(values, ElementsAre("", "a", bytes, "c", ""));
}

TEST_P(Conformance, TakesEmptyBatches) {
  EXPECT_OK(store_->MultiSet({}, Lifetime::kStore));
  EXPECT_OK(store_->Wait({}, kTestTimeout));
  EXPECT_EQ(store_->MultiGet({}, kTestTimeout).value(), Keys());
  EXPECT_EQ(store_->MultiDelete({}).value(), 0);
}

TEST_P(Conformance, AWaitHoldsUpNoOtherCall) {
  std::vector<std::future<absl::StatusOr<std::string>>> gets;
  for (absl::Duration timeout :
       {kTestTimeout, absl::InfiniteDuration(), absl::Seconds(INT64_MAX),
        absl::Nanoseconds(INT64_MAX)}) {
    gets.push_back(std::async(std::launch::async, [=, this, i = gets.size()] {
      return store_->Get(absl::StrCat("key", i), timeout);
    }));
  }
  absl::SleepFor(kMoment);
  for (int i : {2, 0, 3, 1}) {
    ASSERT_OK(store_->Set(absl::StrCat("key", i), absl::StrCat("value", i)));
    EXPECT_EQ(gets[i].get().value_or(""), absl::StrCat("value", i));
  }
}

TEST_P(Conformance, ATimeoutNamesTheMissingKeys) {
  ASSERT_OK(store_->Set("here", ""));
  for (absl::Duration timeout : {-absl::InfiniteDuration(), kNow, kMoment}) {
    const absl::Time start = absl::Now();
    const absl::Status status = store_->Wait({"one", "here", "two"}, timeout);
    EXPECT_GE(absl::Now() - start, timeout / 2);
    EXPECT_THAT(status, FailsWith(StatusCode::kDeadlineExceeded, "one\", "));
    EXPECT_THAT(status.ToString(), ::testing::EndsWith("two\""));
    EXPECT_EQ(status.message().find("here"), std::string::npos);
  }
  EXPECT_THAT(store_->MultiGet(Keys(100, "absent"), kNow),
              FailsWith(StatusCode::kDeadlineExceeded, "and 84 more"));
}

TEST_P(Conformance, AWaitNeedsAllOfItsKeysAtOnce) {
  ASSERT_OK(store_->Set("a", "old"));
  auto get = std::async(std::launch::async, [this] {
    return store_->MultiGet({"a", "b"}, kTestTimeout);
  });
  absl::SleepFor(kMoment);
  ASSERT_OK(store_->Delete("a"));
  ASSERT_OK(store_->Set("b", "2"));
  ASSERT_OK(store_->Set("a", "new"));
  ASSERT_OK_AND_ASSIGN(const Keys values, get.get());
  EXPECT_THAT(values, ElementsAre("new", "2"));
}

TEST_P(Conformance, AWaitSeesAllOfABatch) {
  ASSERT_OK(store_->Set("b", "old"));
  auto get = std::async(std::launch::async, [this] {
    return store_->MultiGet({"a", "b"}, kTestTimeout);
  });
  absl::SleepFor(kMoment);
  ASSERT_OK(store_->MultiSet({{"a", "1"}, {"b", "2"}}, Lifetime::kStore));
  ASSERT_OK_AND_ASSIGN(const Keys values, get.get());
  EXPECT_THAT(values, ElementsAre("1", "2"));
}

TEST_P(Conformance, AddRefusesTextAndOverflow) {
  ASSERT_OK(store_->Set("text", "12 monkeys"));
  EXPECT_THAT(store_->Add("text", 1),
              FailsWith(StatusCode::kFailedPrecondition, "text"));
  EXPECT_EQ(store_->Add("n", INT64_MIN).value(), INT64_MIN);
  EXPECT_THAT(store_->Add("n", -1),
              FailsWith(StatusCode::kOutOfRange, "overflows"));
  EXPECT_EQ(Peek("n"), "-9223372036854775808");
}

TEST_P(Conformance, RacingChangesAreAtomicAndSeenInOneOrder) {
  constexpr int kThreads = 6;
  constexpr int kRounds = 100;
  const std::unique_ptr<Store> other = connect_();
  Recorder recorder;
  ASSERT_OK_AND_ASSIGN(const auto watch, other->Watch("n", recorder.watcher()));
  std::atomic<int> wins = 0;
  testing::OnThreads(kThreads, [&](int thread) {
    Store* const store = thread % 2 ? store_.get() : other.get();
    for (int i = 0; i < kRounds; ++i) {
      EXPECT_OK(store->Add("n", 1));
      wins += store
                  ->CompareAndSet(absl::StrCat("lock", i), std::nullopt, "",
                                  Lifetime::kStore)
                  .value()
                  .swapped;
    }
  });
  EXPECT_EQ(wins, kRounds);
  for (int i = 1; i <= kThreads * kRounds; ++i) {
    ASSERT_EQ(recorder.Next(), absl::StrCat("n=", i));
  }
}

TEST_P(Conformance, AWatchReportsWhatExistsAndThenEachChange) {
  ASSERT_OK(store_->MultiSet({{"w/b", "2"}, {"w/a", "1"}, {"w", ""}, {"x", ""}},
                             Lifetime::kStore));
  Recorder recorder;
  ASSERT_OK_AND_ASSIGN(const auto watch,
                       store_->Watch("w/", recorder.watcher()));
  ASSERT_OK(store_->Set("w/a", "1"));
  ASSERT_OK(store_->Set("w.", ""));
  ASSERT_OK(store_->MultiDelete({"w/none", "w/b"}));
  ASSERT_OK(connect_()->Set("w/", "tied", Lifetime::kConnection));
  for (const char* note :
       {"w/a=1", "w/b=2", "w/a=1", "w/b deleted", "w/=tied", "w/ deleted"}) {
    EXPECT_EQ(recorder.Next(), note);
  }
}

TEST_P(Conformance, AWatcherMayHearOnlySetsOrOnlyDeletions) {
  ASSERT_OK(store_->Set("w/a", "1"));
  Recorder sets;
  Recorder deletions;
  ASSERT_OK_AND_ASSIGN(const auto set_watch,
                       store_->Watch("w/", sets.watcher(Reports::kSets)));
  ASSERT_OK_AND_ASSIGN(
      const auto deletion_watch,
      store_->Watch("w/", deletions.watcher(Reports::kDeletions)));
  ASSERT_OK(store_->Delete("w/a"));
  ASSERT_OK(connect_()->Set("w/b", "2", Lifetime::kConnection));
  EXPECT_EQ(deletions.Next(), "w/a deleted");
  EXPECT_EQ(deletions.Next(), "w/b deleted");
  ASSERT_OK(store_->Set("w/c", "3"));
  for (const char* note : {"w/a=1", "w/b=2", "w/c=3"}) {
    EXPECT_EQ(sets.Next(), note);
  }
}

TEST_P(Conformance, AWatcherMayCallTheStoreAndEndItsOwnWatch) {
  Recorder recorder;
  std::unique_ptr<Subscription> once;
  std::unique_ptr<Subscription> nested;
  std::promise<void> subscribed;
  const auto on_change = [&](std::string_view key, Value) {
    subscribed.get_future().wait();
    once.reset();
    recorder.Note(store_->Get(key, kTestTimeout).value_or("no value"));
    nested = store_->Watch("b", recorder.watcher()).value();
  };
  ASSERT_OK(store_->MultiSet({{"a1", "1"}, {"a2", "2"}, {"b", "3"}},
                             Lifetime::kStore));
  ASSERT_OK_AND_ASSIGN(once, store_->Watch("a", {.on_change = on_change}));
  subscribed.set_value();
  EXPECT_EQ(recorder.Next(), "1");
  EXPECT_EQ(recorder.Next(), "b=3");
}

TEST_P(Conformance, AWatcherMayDestroyItsStore) {
  Recorder recorder;
  std::unique_ptr<Store> doomed = connect_();
  std::unique_ptr<Subscription> watch;
  std::promise<void> subscribed;
  const auto on_change = [&](std::string_view, Value) {
    subscribed.get_future().wait();
    watch.reset();
    doomed.reset();
    recorder.Note("destroyed");
  };
  ASSERT_OK(store_->Set("key", ""));
  ASSERT_OK_AND_ASSIGN(watch, doomed->Watch("", {.on_change = on_change}));
  subscribed.set_value();
  EXPECT_EQ(recorder.Next(), "destroyed");
}

TEST_P(Conformance, EndingAWatchWaitsForItsWatcher) {
  Recorder recorder;
  std::atomic<bool> running = false;
  const auto on_change = [&](std::string_view, Value) {
    running = true;
    recorder.Note("started");
    absl::SleepFor(kMoment);
    running = false;
  };
  ASSERT_OK_AND_ASSIGN(auto watch, store_->Watch("", {.on_change = on_change}));
  ASSERT_OK(store_->Set("a", ""));
  ASSERT_EQ(recorder.Next(), "started");
  watch.reset();
  EXPECT_FALSE(running);

  // A later watch's report shows that the old one's turn has passed.
  ASSERT_OK(store_->Set("b", ""));
  ASSERT_OK_AND_ASSIGN(watch, store_->Watch("b", recorder.watcher()));
  EXPECT_EQ(recorder.Next(), "b=");
}

TEST_P(Conformance, ARequestOverALimitChangesNothing) {
  Restart(
      {.max_key_bytes = 64, .max_value_bytes = 1000, .max_total_bytes = 2500});
  const auto exhausted = [](const char* limit) {
    return FailsWith(StatusCode::kResourceExhausted, limit);
  };
  const std::string long_key(65, 'k');
  const std::string full(1000, 'v');
  EXPECT_THAT(store_->Set(long_key, ""), exhausted("max_key_bytes"));
  EXPECT_THAT(store_->Get(long_key, kTestTimeout), exhausted("max_key_bytes"));
  EXPECT_THAT(
      store_->MultiSet({{"a", ""}, {"b", full + "v"}}, Lifetime::kStore),
      exhausted("max_value_bytes"));
  EXPECT_THAT(store_->MultiSet({{"a", full}, {"b", full}, {"c", full}},
                               Lifetime::kStore),
              exhausted("max_total_bytes"));
  EXPECT_EQ(store_->Count("").value(), 0);

  // Only what is held counts: not what was overwritten or deleted.
  for (int i = 0; i < 3; ++i) {
    EXPECT_OK(store_->MultiSet({{"a", full}, {"b", full}, {"a", full}},
                               Lifetime::kStore));
  }
  EXPECT_THAT(store_->Set("c", full), exhausted("max_total_bytes"));
  ASSERT_OK(store_->Delete("a"));
  EXPECT_OK(store_->Set("c", full));
}

TEST_P(Conformance, WaitsAndWatchesAreLimitedWhileInForce) {
  Restart({.max_pending_bytes = 200});
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(store_->Get("a", absl::Milliseconds(1)),
                FailsWith(StatusCode::kDeadlineExceeded, ""));
    ASSERT_OK_AND_ASSIGN(const auto watch, store_->Watch("a", {}));
    EXPECT_THAT(store_->Watch("b", {}),
                FailsWith(StatusCode::kResourceExhausted, "max_pending_bytes"));
    EXPECT_OK(connect_()->Watch("b", {}));
  }
}

TEST_P(Conformance, KeysWaitsAndWatchesOfAllClientsShareOneLimit) {
  Restart({.max_memory_bytes = 160000});
  const auto full =
      FailsWith(StatusCode::kResourceExhausted, "max_memory_bytes of 160000");
  const std::unique_ptr<Store> other = connect_();
  const std::string name(8000, 'k');
  ASSERT_OK(store_->Set("a", std::string(80000, 'v')));
  EXPECT_THAT(other->Set("b", std::string(20000, 'v')), full);
  EXPECT_THAT(other->Wait({name}, kTestTimeout), full);
  EXPECT_THAT(other->Watch(name, {}), full);
  EXPECT_EQ(Peek("a").size(), 80000U);

  ASSERT_OK(other->Delete("a"));
  ASSERT_OK_AND_ASSIGN(auto watch, other->Watch(name, {}));
  EXPECT_THAT(store_->Set("a", std::string(80000, 'v')), full);
  watch.reset();
  EXPECT_OK(other->Set("a", std::string(80000, 'v')));
}

TEST_P(Conformance, BatchesAreLimited) {
  const auto too_much = FailsWith(StatusCode::kResourceExhausted, "at once");
  const std::string largest(StoreLimits().max_value_bytes, 'v');
  ASSERT_OK(store_->Set("a", largest));
  EXPECT_TRUE(Peek("a") == largest);
  EXPECT_THAT(store_->MultiGet(Keys(5, "a"), kNow), too_much);
  EXPECT_THAT(store_->Wait(Keys(StoreLimits::kMaxBatchKeys + 1), kNow),
              too_much);
  EXPECT_THAT(store_->Count(std::string(StoreLimits::kMaxBatchBytes + 1, 'k')),
              too_much);
  EXPECT_EQ(store_->Count("").value(), 1);
}

// What a store should hold, and the changes that watches have yet to report.
struct Model {
  static constexpr int kUntied = -1;
  struct Item {
    std::string value;
    int owner;
  };

  std::optional<std::string> Find(const std::string& key) const {
    if (!items.contains(key)) return std::nullopt;
    return items.at(key).value;
  }
  void Set(const std::string& key, const std::string& value, int owner) {
    items[key] = {value, owner};
    reports.push_back(key + "=" + value);
  }
  int Delete(const std::string& key) {
    if (items.erase(key) == 0) return 0;
    reports.push_back(key + " deleted");
    return 1;
  }

  std::map<std::string, Item> items;
  std::vector<std::string> reports;
};

TEST_P(Conformance, AgreesWithAPlainModel) {
  for (int seed : {1, 2, 3}) {
    Restart({});
    std::mt19937 random(seed);
    // Up to three letters of two, so that keys collide and prefix each other.
    const auto random_key = [&random] {
      std::string key(random() % 4, 'a');
      for (char& c : key) c = "ab"[random() % 2];
      return key;
    };
    Model model;
    std::unique_ptr<Store> clients[] = {connect_(), connect_(), connect_()};
    std::map<std::string, Recorder> recorders;
    std::vector<std::unique_ptr<Subscription>> watches;
    for (const char* prefix : {"", "a", "b", "ab", "bab"}) {
      watches.push_back(
          store_->Watch(prefix, recorders[prefix].watcher()).value());
    }

    for (int step = 0; step < 500; ++step) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", step ", step));
      const int who = static_cast<int>(random() % 3);
      Store& client = *clients[who];
      const bool tie = random() % 2 == 0;
      const Lifetime lifetime = tie ? Lifetime::kConnection : Lifetime::kStore;
      const int owner = tie ? who : Model::kUntied;
      const std::string key = random_key();
      const std::string key2 = random_key();
      const std::string value = std::to_string(step);
      const std::optional<std::string> held = model.Find(key);

      switch (random() % 7) {
        case 0:
          ASSERT_OK(client.MultiSet({{key, value}, {key2, "-7"}}, lifetime));
          model.Set(key, value, owner);
          model.Set(key2, "-7", owner);
          break;
        case 1: {
          const auto got = client.MultiGet({key, key2}, kNow);
          const std::optional<std::string> held2 = model.Find(key2);
          if (held && held2) {
            ASSERT_EQ(got.value_or(Keys()), (Keys{*held, *held2}));
          } else {
            ASSERT_EQ(got.status().code(), StatusCode::kDeadlineExceeded);
          }
          break;
        }
        case 2: {
          const int64_t sum = std::stoll(held.value_or("0")) + step - 250;
          ASSERT_EQ(client.Add(key, step - 250).value(), sum);
          model.Set(key, std::to_string(sum), Model::kUntied);
          break;
        }
        case 3: {
          const std::optional<std::string> guesses[] = {held, std::nullopt, ""};
          const std::optional<std::string>& guess = guesses[random() % 3];
          ASSERT_OK_AND_ASSIGN(
              const Store::Exchange exchange,
              client.CompareAndSet(key, guess, value, lifetime));
          if (guess == held) model.Set(key, value, owner);
          ASSERT_EQ(exchange.swapped, guess == held);
          ASSERT_EQ(exchange.value, model.Find(key));
          break;
        }
        case 4: {
          const int first = model.Delete(key);
          ASSERT_EQ(client.MultiDelete({key, key2}).value(),
                    first + model.Delete(key2));
          break;
        }
        case 5: {
          int count = 0;
          for (const auto& item : model.items) {
            count += item.first.starts_with(key);
          }
          ASSERT_EQ(client.Count(key).value(), count);
          break;
        }
        default:
          clients[who] = connect_();
          for (const auto& [name, item] : std::map(model.items)) {
            if (item.owner == who) model.Delete(name);
          }
      }

      // This also waits for the store to notice a client's departure.
      for (const std::string& report : std::exchange(model.reports, {})) {
        for (auto& [prefix, recorder] : recorders) {
          if (!report.starts_with(prefix)) continue;
          ASSERT_EQ(recorder.Next(), report) << "watching " << prefix;
        }
      }
    }
  }
}

TEST(PrefixStore, PrependsItsPrefixAsItIsAndSeesNothingElse) {
  const auto base = std::make_shared<MemoryStore>();
  PrefixStore nested(std::make_shared<PrefixStore>(base, "job"), "/group:");
  ASSERT_OK(nested.Set("key", "inside"));
  ASSERT_OK(base->Set("key", "outside"));
  EXPECT_EQ(base->Get("job/group:key", kNow).value_or(""), "inside");
  EXPECT_EQ(nested.Count("").value(), 1);
}

Connector StartMemory(const StoreLimits& limits) {
  return [first = std::make_shared<MemoryStore>(limits)] {
    return first->NewClient();
  };
}

Connector StartTcp(const StoreLimits& limits) {
  const std::shared_ptr<TcpStoreServer> server =
      TcpStoreServer::Start({.token = "secret", .limits = limits}).value();
  return [server] {
    return TcpStore::Connect({.endpoint = server->endpoint(),
                              .token = "secret",
                              .timeout = kTestTimeout})
        .value();
  };
}

Connector StartPrefix(const StoreLimits& limits) {
  const Connector base = StartMemory(limits);
  // A neighbour, which the view must never count or report.
  EXPECT_OK(base()->Set("jo", ""));
  return [base] { return std::make_unique<PrefixStore>(base(), "job/"); };
}

INSTANTIATE_TEST_SUITE_P(Store, Conformance,
                         ::testing::Values(Form{"Memory", StartMemory},
                                           Form{"Tcp", StartTcp},
                                           Form{"Prefix", StartPrefix}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft
