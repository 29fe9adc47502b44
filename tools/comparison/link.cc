#include "weft/tools/comparison/link.h"

#include <functional>
#include <future>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"
#include "weft/net/resolve.h"
#include "weft/net/socket.h"
#include "weft/tools/bench/trial.h"
#include "weft/tools/comparison/own_gloo.h"
#include "weft/tools/comparison/two_clusters.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

using bench::Kind;
using bench::Trial;

constexpr absl::Duration kTimeout = absl::Minutes(1);

// With the least that it must move across the link, in units of its size.
struct Operation {
  const char* name;
  std::optional<Kind> kind;  // None for the bare link, which has no result.
  double each_way;
  int directions;
};

constexpr Operation kCollectives[] = {{"all-reduce", Kind::kAllReduce, 1, 2},
                                      {"broadcast", Kind::kBroadcast, 1, 1},
                                      {"all-gather", Kind::kAllGather, 0.5, 2}};
constexpr Operation kBare[] = {{"one way", {}, 1, 1}, {"both ways", {}, 1, 2}};

// A way to do an operation, in place.
struct Method {
  std::string label() const { return absl::StrCat(operation.name, ", ", name); }

  Operation operation;
  std::string name;
  std::function<absl::Status(const Trial&)> run;
};
using Methods = std::vector<Method>;

// One TCP connection between the first ranks of the two clusters.
absl::StatusOr<net::Socket> ConnectLeaders(const LinkRank& self, Store& store) {
  if (self.options.rank != 0) {
    WEFT_ASSIGN_OR_RETURN(const std::string text, store.Get("link", kTimeout));
    WEFT_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Parse(text));
    WEFT_ASSIGN_OR_RETURN(const auto addresses,
                          net::Resolve(endpoint, Never()));
    return net::Socket::Connect(addresses.front(), DeadlineAfter(kTimeout));
  }
  WEFT_ASSIGN_OR_RETURN(const auto addresses,
                        net::Resolve({self.address, 0}, Never()));
  WEFT_ASSIGN_OR_RETURN(const net::Socket listener,
                        net::Socket::Listen(addresses.front()));
  WEFT_RETURN_IF_ERROR(store.Set("link", listener.local_endpoint().ToString()));
  for (const Deadline deadline = DeadlineAfter(kTimeout);;) {
    absl::StatusOr<net::Socket> socket = listener.Accept();
    if (socket.ok() || HasPassed(deadline)) return socket;
    absl::SleepFor(absl::Milliseconds(1));
  }
}

absl::Status AddBareLink(const LinkRank& self, Store& store, Methods& methods) {
  const int rank = self.options.rank;
  std::shared_ptr<net::Socket> socket;
  if (rank % kClusterSize == 0) {
    WEFT_ASSIGN_OR_RETURN(net::Socket connected, ConnectLeaders(self, store));
    socket = std::make_shared<net::Socket>(std::move(connected));
  }
  for (const Operation& operation : kBare) {
    const bool writes = operation.directions == 2 || rank == 0;
    const bool reads = operation.directions == 2 || rank != 0;
    const auto run = [=](const Trial& trial) {
      if (socket == nullptr) return absl::OkStatus();
      const Tensor& all = trial.outputs()[0];
      const Deadline deadline = DeadlineAfter(kTimeout);
      auto written = std::async(std::launch::async, [&] {
        return socket->WriteAll(
            {static_cast<char*>(all.data()), writes ? all.nbytes() : 0},
            deadline);
      });
      absl::Status status;
      std::vector<char> sink(256 << 10);
      for (size_t left = reads ? all.nbytes() : 0; left > 0 && status.ok();) {
        const absl::Span<char> part = absl::MakeSpan(sink).subspan(0, left);
        status = socket->ReadAll(part, deadline);
        left -= part.size();
      }
      status.Update(written.get());
      return status;
    };
    methods.push_back({operation, "bare TCP", run});
  }
  return absl::OkStatus();
}

// Reduce in each cluster, all-reduce between their first ranks, and broadcast,
// one after the other. Each step is Weft's, so only the overlap is missing.
absl::Status AddUnpipelined(Job& job, Methods& methods) {
  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<ProcessGroup> cluster,
      job.Split(job.world(), "cluster", job.world().rank() / kClusterSize));
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<ProcessGroup> leaders,
                        job.NewGroup("leaders", {0, kClusterSize}));
  const auto run = [=](const Trial& trial) {
    const Tensor& all = trial.outputs()[0];
    WEFT_RETURN_IF_ERROR(cluster->Reduce(all, all, ReduceOp::kSum, 0).Wait());
    if (leaders != nullptr) {
      WEFT_RETURN_IF_ERROR(leaders->AllReduce(all, all, ReduceOp::kSum).Wait());
    }
    return cluster->Broadcast(all, 0).Wait();
  };
  methods.push_back({kCollectives[0], "unpipelined", run});
  return absl::OkStatus();
}

void AddFlatGloo(const LinkRank& self, Store& store, Methods& methods) {
  const OwnGloo gloo(self.options.rank, kRanks, self.address, store);
  const auto run = [gloo](const Trial& trial) {
    const Tensor& all = trial.outputs()[0];
    gloo.Sum(all, all);
    return absl::OkStatus();
  };
  methods.push_back({kCollectives[0], "flat Gloo", run});
}

// Joins a job of its own, through the relay if there is one.
absl::StatusOr<std::shared_ptr<Job>> AddWeft(
    const LinkRank& self, const std::string& name,
    const std::optional<Endpoint>& relay, Methods& methods) {
  JobOptions options = self.options;
  options.name = absl::StrCat("job", methods.size());
  options.relay = relay;
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Job> job, Job::Create(options));
  const auto run = [job](const Trial& trial) {
    return trial.Call(job->world()).Wait();
  };
  for (const Operation& operation : kCollectives)
    methods.push_back({operation, name, run});
  return job;
}

// Every rank calls this at once, and gets the same list.
absl::StatusOr<Methods> ConnectMethods(const LinkRank& self) {
  Methods methods;
  WEFT_ASSIGN_OR_RETURN(const auto direct,
                        AddWeft(self, "Weft", std::nullopt, methods));
  WEFT_RETURN_IF_ERROR(
      AddWeft(self, "Weft, relay", self.options.store, methods).status());
  WEFT_RETURN_IF_ERROR(
      AddWeft(self, "Weft, relay + 20 ms", self.distant_relay, methods)
          .status());
  WEFT_RETURN_IF_ERROR(AddUnpipelined(*direct, methods));
  AddFlatGloo(self, direct->store(), methods);
  WEFT_RETURN_IF_ERROR(AddBareLink(self, direct->store(), methods));
  return methods;
}

// Rank 0 leaves the operation of each label in `operations`.
absl::Status RunRank(const LinkRank& self, int64_t bytes, int rounds,
                     std::map<std::string, Operation>& operations) {
  WEFT_ASSIGN_OR_RETURN(const Methods methods, ConnectMethods(self));
  const int rank = self.options.rank;
  std::vector<std::byte> data(bytes);
  for (int round = 0; round <= rounds; ++round) {
    if (rank == 0 && round > 0) {
      std::cerr << "round " << round << " of " << rounds << '\n';
    }
    for (const Method& method : methods) {
      if (rank == 0) operations.emplace(method.label(), method.operation);
      const std::optional<Kind> kind = method.operation.kind;
      const bench::Case c = {
          .collective = {.kind = kind.value_or(Kind::kAllReduce)},
          .ranks = kRanks,
          .op = ReduceOp::kSum,
          .root = round % kRanks};
      Trial trial =
          Trial::Borrow(c.WithSize(bytes), rank, data.data(), data.data());
      WEFT_RETURN_IF_ERROR(trial.Prepare(round));
      WEFT_RETURN_IF_ERROR(
          self.measure(method.label(), [&] { return method.run(trial); }));
      WEFT_ASSIGN_OR_RETURN(const int64_t wrong, trial.CountWrong());
      if (kind && wrong > 0) {
        return absl::DataLossError(
            absl::StrCat(method.label(), " gave a wrong result"));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tables> RunLink(const Settings& settings) {
  Table times = {.name = "link",
                 .title = "two clusters of two ranks, 1 Gbit/s apart",
                 .unit = "s",
                 .contenders = {"time"}};
  Table traffic = {.name = "link_traffic",
                   .title = "what crossed the link, both ways together",
                   .unit = "B",
                   .contenders = {"traffic"}};
  Tables ratios;
  for (const int64_t bytes : settings.SizesOr({64 << 20})) {
    std::map<std::string, Operation> operations;
    WEFT_ASSIGN_OR_RETURN(
        const auto all, RunOnTwoClusters([&](const LinkRank& self) {
          return RunRank(self, bytes, settings.RoundsOr(5), operations);
        }));
    const auto size = static_cast<double>(bytes);
    const double bare[] = {
        QuartilesOf(all.at("one way, bare TCP").seconds).median,
        QuartilesOf(all.at("both ways, bare TCP").seconds).median};
    ratios.push_back(
        {.name = "link_ratios",
         .title = absl::StrFormat(
             "%s of float32, on a link that carries %.0f Mbit/s one way "
             "and %.0f each way at once",
             FormatSize(bytes), 8e-6 * size / bare[0], 8e-6 * size / bare[1]),
         .unit = "ratios",
         .contenders = {"% of link", "of least bytes"}});
    for (auto [label, series] : all) {
      times.rows.push_back({label, bytes, {series.seconds}});
      traffic.rows.push_back({label, bytes, {series.wire_bytes}});
      const auto [name, kind, each_way, directions] = operations.at(label);
      for (double& seconds : series.seconds) {
        seconds = 100 * each_way * bare[directions - 1] / seconds;
      }
      for (double& wire : series.wire_bytes)
        wire /= size * each_way * directions;
      ratios.back().rows.push_back(
          {label, bytes, {series.seconds, series.wire_bytes}});
    }
  }
  ratios.insert(ratios.begin(), {times, traffic});
  return ratios;
}

}  // namespace

Section LinkSection() { return {"link", {"link"}, RunLink}; }

}  // namespace weft::comparison
