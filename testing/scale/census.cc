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

int PartOf(Crowd crowd, int rank) { return rank * crowd.parts / crowd.ranks; }

absl::StatusOr<std::unique_ptr<Backend>> Compose(Crowd crowd, Fabric& fabric,
                                                 const Rendezvous& rendezvous) {
  const int rank = rendezvous.rank();
  std::vector<int> everyone(crowd.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  std::unique_ptr<Backend> flat = fabric.NewBackend(0, everyone, rank);
  if (crowd.parts == 1) return flat;

  std::vector<int> parts = everyone;
  for (int& each : parts) each = PartOf(crowd, each);
  const heter::Topology topology(parts);
  return heter::CreateBackend(rendezvous, topology,
                              fabric.NewBackend(1, topology.ranks(parts[rank]),
                                                topology.local_rank(rank)),
                              std::move(flat));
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
    std::vector<float> partial(count_);
    for (int rank = 0; rank < size_; ++rank) {
      for (size_t i = 0; i < count_; ++i) partial[i] += values_[rank + i];
      if (PartOf(crowd, rank) == PartOf(crowd, rank + 1)) continue;
      for (size_t i = 0; i < count_; ++i)
        sum_[i] += std::exchange(partial[i], 0);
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
                             absl::Minutes(2)));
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
      most[i] = {std::max(most[i].messages, traffic.messages),
                 std::max(most[i].rounds, traffic.rounds),
                 std::max(most[i].bytes, traffic.bytes)};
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

absl::Status CheckEachCollective(ProcessGroup& group, int parts) {
  const int size = group.size();
  for (const Call& call :
       EachCollective({12 * size, 1500 * size, 300000 * size})) {
    WEFT_RETURN_IF_ERROR(Exercise({size, parts}, call).Run(group));
  }
  return absl::OkStatus();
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
