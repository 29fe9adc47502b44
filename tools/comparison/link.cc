#include "weft/tools/comparison/link.h"

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <iostream>
#include <map>
#include <memory>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/testing/lab/delay_proxy.h"
#include "weft/testing/lab/host.h"
#include "weft/tools/comparison/method.h"

namespace weft::comparison {
namespace {

using enum Operation;
using Clock = std::chrono::steady_clock;

constexpr char kLink[] = "wan";
constexpr const char* kAddresses[] = {"10.77.0.1", "10.77.0.2"};

struct Series {
  std::string method;
  Operation operation = Operation::kAllReduce;
  // For each round: from the first rank's start to the last one's end, and what
  // passed the link in both directions.
  std::vector<double> seconds;
  std::vector<double> wire_bytes;
};

// Whole numbers, whose sums are exact in any order.
float Input(int rank, size_t index, int round) {
  return static_cast<float>((index + round) % 1021 * (rank + 1) + rank);
}

bool IsRight(Operation operation, absl::Span<const float> data, int round) {
  for (size_t i = 0; i < data.size() && operation < kOneWay; ++i) {
    float expected = 0;
    if (operation == kAllReduce) {
      for (int rank = 0; rank < kRanks; ++rank)
        expected += Input(rank, i, round);
    } else {
      const size_t source =
          operation == kBroadcast ? round % kRanks : i / (data.size() / kRanks);
      expected = Input(static_cast<int>(source), i, round);
    }
    if (data[i] != expected) return false;
  }
  return true;
}

class Experiment {
 public:
  Experiment(const lab::Host& meter, int64_t bytes, int rounds)
      : meter_(meter), count_(bytes / sizeof(float)), rounds_(rounds) {}

  // Runs on each rank's thread.
  absl::Status RunRank(const Seat& seat) {
    const absl::Status status = RunRounds(seat);
    together_.arrive_and_drop();
    return status;
  }

  std::vector<Series>& results() { return results_; }

 private:
  absl::Status RunRounds(const Seat& seat) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<Method> methods,
                          ConnectMethods(seat));
    const int rank = seat.rank;
    std::vector<float> data(count_);
    if (rank == 0) {
      for (const Method& method : methods)
        results_.push_back({method.name, method.operation});
    }
    for (int round = 0; round <= rounds_; ++round) {
      if (rank == 0 && round > 0)
        std::cerr << "round " << round << " of " << rounds_ << '\n';
      for (size_t index = 0; index < methods.size(); ++index) {
        const Method& method = methods[index];
        for (size_t i = 0; i < count_; ++i) data[i] = Input(rank, i, round);
        const int64_t before = meter_.Traffic(kLink).value_or(0);
        together_.arrive_and_wait();
        starts_[rank] = Clock::now();
        WEFT_RETURN_IF_ERROR(method.run(absl::MakeSpan(data), round));
        ends_[rank] = Clock::now();
        together_.arrive_and_wait();

        if (!IsRight(method.operation, data, round)) {
          return absl::DataLossError(
              absl::StrCat(method.name, " gave a wrong result"));
        }
        if (rank != 0 || round == 0) continue;
        WEFT_ASSIGN_OR_RETURN(const int64_t after, meter_.Traffic(kLink));
        const std::chrono::duration<double> time =
            std::ranges::max(ends_) - std::ranges::min(starts_);
        results_[index].seconds.push_back(time.count());
        results_[index].wire_bytes.push_back(
            static_cast<double>(after - before));
      }
    }
    return absl::OkStatus();
  }

  const lab::Host& meter_;
  const size_t count_;
  const int rounds_;
  std::barrier<> together_{kRanks};
  std::array<Clock::time_point, kRanks> starts_;
  std::array<Clock::time_point, kRanks> ends_;
  std::vector<Series> results_;
};

double Median(const std::vector<double>& values) {
  return QuartilesOf(values).median;
}

// The least that an operation must move across the link, in units of its size.
struct Need {
  const char* name;
  double each_way;
  int directions;
};

Need NeedOf(Operation operation) {
  constexpr Need kNeeds[] = {{"all-reduce", 1, 2},
                             {"broadcast", 1, 1},
                             {"all-gather", 0.5, 2},
                             {"one way", 1, 1},
                             {"both ways", 1, 2}};
  return kNeeds[static_cast<int>(operation)];
}

// One more round comes first, and is not counted.
absl::StatusOr<std::vector<Series>> MeasureLink(int64_t bytes, int rounds) {
  WEFT_ASSIGN_OR_RETURN(const lab::Host near, lab::Host::Create());
  WEFT_ASSIGN_OR_RETURN(const lab::Host far, lab::Host::Create());
  WEFT_RETURN_IF_ERROR(
      lab::Connect(kLink, near, kAddresses[0], far, kAddresses[1], "1gbit"));

  WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());
  absl::StatusOr<std::unique_ptr<RelayServer>> relay;
  absl::StatusOr<std::unique_ptr<lab::DelayProxy>> proxy;
  WEFT_RETURN_IF_ERROR(near.Visit([&] {
    relay = RelayServer::Start({{kAddresses[0], 0}, token});
    if (relay.ok())
      proxy =
          lab::DelayProxy::Start((*relay)->endpoint(), absl::Milliseconds(20));
  }));
  WEFT_RETURN_IF_ERROR(relay.status());
  WEFT_RETURN_IF_ERROR(proxy.status());

  Experiment experiment(near, bytes, rounds);
  std::array<absl::Status, kRanks> outcomes;
  {
    std::array<std::jthread, kRanks> threads;
    for (int rank = 0; rank < kRanks; ++rank) {
      const int cluster = rank / kClusterSize;
      const Seat seat = {rank, kAddresses[cluster], (*relay)->endpoint(),
                         (*proxy)->endpoint(), token};
      WEFT_RETURN_IF_ERROR((cluster == 0 ? near : far).Visit([&] {
        threads[rank] = std::jthread(
            [&, seat] { outcomes[seat.rank] = experiment.RunRank(seat); });
      }));
    }
  }
  for (const absl::Status& outcome : outcomes) WEFT_RETURN_IF_ERROR(outcome);
  return std::move(experiment.results());
}

// Medians, against the bare link's rate and the least that must cross it.
std::string FormatLink(const std::vector<Series>& all, int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  const double bare[] = {Median(all[0].seconds), Median(all[1].seconds)};
  std::string text = absl::StrFormat(
      "Two clusters of two ranks, %g MiB of float32, median of %d rounds.\n"
      "The link carries %.0f Mbit/s one way, and %.0f Mbit/s each way at "
      "once.\n\n"
      "%-11s %-20s %8s %13s %8s %9s %9s\n",
      size / (1 << 20), all[0].seconds.size(), 8e-6 * size / bare[0],
      8e-6 * size / bare[1], "operation", "method", "seconds", "range",
      "of link", "wire MiB", "of least");
  // Not stable_sort: under clang, libstdc++ 12's warns of its own insides.
  std::multimap<decltype(Series::operation), Series> sorted;
  for (const Series& series : all) sorted.emplace(series.operation, series);
  for (const auto& [operation, series] : sorted) {
    const Need need = NeedOf(operation);
    const double seconds = Median(series.seconds);
    const double wire = Median(series.wire_bytes);
    absl::StrAppendFormat(
        &text, "%-11s %-20s %8.3f %6.3f-%.3f %8.1f%% %9.1f %8.2fx\n", need.name,
        series.method, seconds, std::ranges::min(series.seconds),
        std::ranges::max(series.seconds),
        100 * need.each_way * bare[need.directions - 1] / seconds,
        wire / (1 << 20), wire / (size * need.each_way * need.directions));
  }
  return text + '\n';
}

absl::StatusOr<Findings> RunLink(const Settings& settings) {
  WEFT_RETURN_IF_ERROR(lab::OpenLab());
  Table times = {.name = "link",
                 .title = "two clusters of two ranks, 1 Gbit/s apart",
                 .unit = "s",
                 .contenders = {"time"}};
  Table traffic = {.name = "link_traffic",
                   .title = "what crossed the link, both ways together",
                   .unit = "B",
                   .contenders = {"traffic"}};
  std::string text;
  for (const int64_t bytes : settings.SizesOr({64 << 20})) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<Series> all,
                          MeasureLink(bytes, settings.RoundsOr(5)));
    text += FormatLink(all, bytes);
    for (const Series& series : all) {
      const std::string label =
          absl::StrCat(NeedOf(series.operation).name, ", ", series.method);
      times.rows.push_back({label, bytes, {series.seconds}});
      traffic.rows.push_back({label, bytes, {series.wire_bytes}});
    }
  }
  return Findings{{times, traffic}, text};
}

}  // namespace

Section LinkSection() { return {"link", {"link"}, RunLink}; }

}  // namespace weft::comparison
