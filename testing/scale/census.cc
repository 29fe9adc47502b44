#include "weft/testing/scale/census.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/heter/heter_backend.h"
#include "weft/heter/topology.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::testing {
namespace {

using Floats = absl::Span<const float>;

absl::StatusOr<std::unique_ptr<Backend>> Compose(Crowd crowd, Fabric& fabric,
                                                 const Rendezvous& rendezvous) {
  const int rank = rendezvous.rank();
  const int host = crowd.HostOf(rank);
  std::vector<int> everyone(crowd.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  if (crowd.hosts == 1) {
    return fabric.NewBackend(Fabric::kBetweenHosts, everyone, rank);
  }

  std::vector<int> hosts, clusters;
  std::vector<int> on_host, in_cluster, hosts_in_cluster;
  for (const int each : everyone) {
    hosts.push_back(crowd.HostOf(each));
    clusters.push_back(crowd.ClusterOf(hosts.back()));
    if (hosts.back() == host) on_host.push_back(each);
    if (clusters.back() != crowd.ClusterOf(host)) continue;
    in_cluster.push_back(each);
    hosts_in_cluster.push_back(hosts.back());
  }
  const auto backend = [&](Fabric::Level level, const std::vector<int>& ranks) {
    const auto place = std::ranges::find(ranks, rank) - ranks.begin();
    return fabric.NewBackend(level, ranks, static_cast<int>(place));
  };
  WEFT_ASSIGN_OR_RETURN(
      auto inner,
      heter::CreateBackend(rendezvous.Subset("cluster", in_cluster),
                           heter::Topology(hosts_in_cluster),
                           backend(Fabric::kInsideHost, on_host),
                           backend(Fabric::kBetweenHosts, in_cluster)));
  if (crowd.clusters == 1) return inner;
  return heter::CreateBackend(rendezvous, heter::Topology(clusters, hosts),
                              std::move(inner),
                              backend(Fabric::kBetweenClusters, everyone));
}

void Raise(Flow& most, Flow flow) {
  most = {std::max(most.messages, flow.messages),
          std::max(most.bytes, flow.bytes)};
}

// The inputs of one call, and what should come of them. To spare memory, rank
// r's input is a window that starts r elements into one random sequence.
class Exercise {
 public:
  Exercise(Crowd crowd, Call call)
      : collective_(call.collective),
        size_(crowd.ranks),
        root_(crowd.ranks / 3),
        count_(call.bytes / sizeof(float)),
        piece_(count_ / size_),
        values_(count_ + size_) {
    // Magnitudes differ, so that a sum in another order has other bits.
    std::mt19937 random(count_);
    for (float& value : values_) {
      value = std::ldexp(static_cast<float>(random() % (1 << 24)),
                         static_cast<int>(random() % 8));
    }
    if (!Reduces(collective_)) return;
    sum_.resize(count_);
    std::vector<float> of_host(count_);
    std::vector<float> of_cluster(count_);
    const auto carry = [&](std::vector<float>& from, std::vector<float>& to) {
      for (size_t i = 0; i < count_; ++i) to[i] += std::exchange(from[i], 0);
    };
    for (int host = 0; host < crowd.hosts; ++host) {
      for (int rank = 0; rank < size_; ++rank) {
        if (crowd.HostOf(rank) != host) continue;
        for (size_t i = 0; i < count_; ++i) of_host[i] += values_[rank + i];
      }
      carry(of_host, of_cluster);
      if (crowd.ClusterOf(host) != crowd.ClusterOf(host + 1)) {
        carry(of_cluster, sum_);
      }
    }
  }

  absl::Status Run(ProcessGroup& group) const {
    const int rank = group.rank();
    std::vector<float> result(count_, std::numeric_limits<float>::quiet_NaN());
    const absl::Span<float> all = absl::MakeSpan(result);
    const Tensor in = Tensor::Borrow(Input(rank));
    const Tensor in_piece = Tensor::Borrow(Piece(Input(rank), 0));
    const Tensor out = Tensor::Borrow(all);
    const Tensor out_piece = Tensor::Borrow(all.first(piece_));
    const auto check = [&](const Work& work, bool applies, auto is_right) {
      absl::Status status = work.Wait();
      if (!status.ok() || !applies || is_right()) return status;
      return absl::DataLossError(
          absl::StrCat("rank ", rank, " got a wrong result from ",
                       Name(collective_), " on ", count_, " elements"));
    };
    const auto is = [&](Floats expected) {
      return [=] { return Floats(all).first(expected.size()) == expected; };
    };
    const auto has_from_each = [&](int piece) {
      return [=, this] {
        for (int peer = 0; peer < size_; ++peer) {
          if (Piece(all, peer) != Piece(Input(peer), piece)) return false;
        }
        return true;
      };
    };

    constexpr ReduceOp kSum = ReduceOp::kSum;
    switch (collective_) {
      case Collective::kBroadcast:
        return check(group.Broadcast(in, out, root_), true, is(Input(root_)));
      case Collective::kAllReduce:
        return check(group.AllReduce(in, out, kSum), true, is(sum_));
      case Collective::kReduce:
        return check(group.Reduce(in, out, kSum, root_), rank == root_,
                     is(sum_));
      case Collective::kAllGather:
        return check(group.AllGather(in_piece, out), true, has_from_each(0));
      case Collective::kGather:
        return check(group.Gather(in_piece, out, root_), rank == root_,
                     has_from_each(0));
      case Collective::kScatter:
        return check(group.Scatter(in, out_piece, root_), true,
                     is(Piece(Input(root_), rank)));
      case Collective::kReduceScatter:
        return check(group.ReduceScatter(in, out_piece, kSum), true,
                     is(Piece(sum_, rank)));
      case Collective::kAllToAll:
        return check(group.AllToAll(in, out), true, has_from_each(rank));
      default:
        return group.Barrier().Wait();
    }
  }

 private:
  Floats Input(int rank) const { return Floats(values_).subspan(rank, count_); }
  Floats Piece(Floats all, int rank) const {
    return all.subspan(piece_ * rank, piece_);
  }

  const Collective collective_;
  const int size_;
  const int root_;
  const size_t count_;
  const size_t piece_;
  std::vector<float> values_;
  std::vector<float> sum_;
};

}  // namespace

absl::Status RunCrowd(Crowd crowd, Fabric& fabric,
                      const std::function<absl::Status(ProcessGroup&)>& body) {
  std::vector<Member> members(crowd.ranks);
  for (int rank = 0; rank < crowd.ranks; ++rank) members[rank].job_rank = rank;
  const auto run = [&](const Rendezvous& rendezvous) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(auto backend, Compose(crowd, fabric, rendezvous));
    WEFT_ASSIGN_OR_RETURN(
        const auto group,
        ProcessGroup::Create("crowd", members, std::move(backend),
                             absl::Minutes(5)));
    return body(*group);
  };
  std::mutex mutex;
  absl::Status first;
  RunRanks(crowd.ranks, [&](const Rendezvous& rendezvous) {
    const absl::Status status = run(rendezvous);
    std::lock_guard lock(mutex);
    first.Update(status);
  });
  return first;
}

absl::StatusOr<std::vector<Traffic>> TakeCensus(Crowd crowd,
                                                absl::Span<const Call> calls) {
  std::vector<Exercise> exercises;
  for (const Call& call : calls) exercises.emplace_back(crowd, call);
  Fabric fabric(crowd.ranks);
  std::mutex mutex;
  std::vector<Traffic> most(calls.size());
  WEFT_RETURN_IF_ERROR(RunCrowd(crowd, fabric, [&](ProcessGroup& group) {
    absl::Status status;
    for (size_t i = 0; i < calls.size(); ++i) {
      status.Update(exercises[i].Run(group));
      const Traffic traffic = fabric.Take(group.rank());
      std::lock_guard lock(mutex);
      Raise(most[i].sent, traffic.sent);
      Raise(most[i].received, traffic.received);
      most[i].rounds = std::max(most[i].rounds, traffic.rounds);
      most[i].peers = std::max(most[i].peers, traffic.peers);
    }
    return status;
  }));
  return most;
}

std::vector<Call> EachCollective(std::initializer_list<int> sizes) {
  std::vector<Call> calls;
  for (const Collective collective : kWithData) {
    for (const size_t bytes : sizes) calls.push_back({collective, bytes});
  }
  return calls;
}

absl::Status CheckCalls(ProcessGroup& group, Crowd crowd,
                        absl::Span<const Call> calls) {
  for (const Call& call : calls) {
    WEFT_RETURN_IF_ERROR(Exercise(crowd, call).Run(group));
  }
  return absl::OkStatus();
}

absl::Status CheckEachCollective(ProcessGroup& group, int hosts) {
  const int size = group.size();
  return CheckCalls(group, {size, hosts},
                    EachCollective({12 * size, 1500 * size, 300000 * size}));
}

size_t RingBytes(const Call& call, int ranks) {
  const size_t all_but_one = call.bytes * (ranks - 1) / ranks;
  switch (call.collective) {
    case Collective::kAllReduce:
      return 2 * all_but_one;
    case Collective::kBroadcast:
    case Collective::kReduce:
      return call.bytes;
    default:
      return all_but_one;
  }
}

}  // namespace weft::testing
