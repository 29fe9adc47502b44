#include "weft/heter/heter_backend.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/heter/device_side.h"
#include "weft/heter/leaders.h"
#include "weft/heter/link_worker.h"
#include "weft/heter/pipeline.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/core/scratch.h"

namespace weft::heter {
namespace {

// Those of the smallest part, which has at least one for each part.
int MostWaves(const Topology& topology) {
  int smallest = 0;
  for (int part = 1; part < topology.parts(); ++part) {
    if (topology.ranks(part).size() < topology.ranks(smallest).size())
      smallest = part;
  }
  return static_cast<int>(topology.Waves(smallest).size());
}

class HeterBackend final : public Backend {
 public:
  HeterBackend(Topology topology, std::unique_ptr<Backend> inner,
               std::unique_ptr<Backend> cross)
      : Backend(cross->rank(), cross->size()),
        topology_(std::move(topology)),
        part_(topology_.part_of(rank())),
        inner_(std::move(inner)),
        cross_(std::move(cross)),
        pipeline_(topology_, *inner_, *cross_, link_worker_),
        leaders_(topology_, *inner_, *cross_) {
    if (DeviceBackend* const device = inner_->device_backend()) {
      Attach(
          CreateDeviceSide(*this, topology_, *device, *cross_, link_worker_));
    }
  }

  std::string name() const override {
    return absl::StrCat("heter(", inner_->name(), ", ", cross_->name(), ")");
  }

  // Each message goes end to end, on whichever backend links its two ranks.
  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    const auto out = topology_.Route(sends, part_);
    const auto in = topology_.Route(receives, part_);
    const auto inside = [&] { return inner_->Transfer(out.inside, in.inside); };
    const auto across = [&] { return cross_->Transfer(out.across, in.across); };
    if (out.across.empty() && in.across.empty()) return inside();
    if (out.inside.empty() && in.inside.empty()) return across();
    link_worker_.Post(across);
    return link_worker_.Join(CatchOutOfMemory(inside));
  }

  Route RouteTo(int peer) const override {
    return topology_.part_of(peer) == part_
               ? inner_->RouteTo(topology_.local_rank(peer))
               : cross_->RouteTo(peer);
  }

  void Bind(const GroupContext& context, absl::Span<const int> ranks) override {
    Backend::Bind(context, ranks);
    link_worker_.Bind(context, *inner_, *cross_);
    std::vector<int> inside;
    for (const int rank : topology_.ranks(part_)) inside.push_back(ranks[rank]);
    inner_->Bind(context, inside);
    cross_->Bind(context, ranks);
  }

  bool blocks() const override { return inner_->blocks() || cross_->blocks(); }

  void BeginData() override { inner_->BeginData(); }
  void EndData() override { inner_->EndData(); }

  void Abort() override {
    inner_->Abort();
    cross_->Abort();
  }

  void Flush(Deadline deadline) override {
    inner_->Flush(deadline);
    cross_->Flush(deadline);
  }

  void OnPeerLeft(int peer) override {
    if (topology_.part_of(peer) == part_) {
      inner_->OnPeerLeft(topology_.local_rank(peer));
    } else {
      cross_->OnPeerLeft(peer);
    }
  }

  // No more than any inner backend's ExchangeHeaders has room for.
  size_t inline_limit() const override {
    return std::min(Backend::inline_limit(), kMaxReasonSize);
  }

  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    WEFT_RETURN_IF_ERROR(leaders_.ExchangeHeaders(mine, header_room(), all));
    meets_device_side_ = std::ranges::any_of(all, [](const CallHeader& each) {
      return each.descriptor.place == Place::kDevice;
    });
    return absl::OkStatus();
  }

  // Takes the same steps as the pipeline and the inner backends would.
  void Fold(const Reduction& reduction, absl::Span<const void* const> inputs,
            void* out, size_t count) override {
    const DType wide = PartialType(reduction);
    const size_t room = count * SizeOf(wide);
    Scratch folded;
    std::byte* next = folded.Get(room * (size() + topology_.parts())).data();
    using Inputs = absl::InlinedVector<const void*, 16>;
    const auto partial = [&](DType from, const Inputs& group) {
      Reduce({reduction.op, from, wide}, group, next, count);
      return std::exchange(next, next + room);
    };

    Inputs parts;
    for (int part = 0; part < topology_.parts(); ++part) {
      Inputs blocks;
      for (const std::vector<int>& block : topology_.blocks(part)) {
        Inputs ranks;
        for (const int rank : block) ranks.push_back(inputs[rank]);
        blocks.push_back(partial(reduction.from, ranks));
      }
      parts.push_back(partial(wide, blocks));
    }
    Reduce({reduction.op, wide, reduction.to, reduction.divisor}, parts, out,
           count);
  }

  absl::Status Broadcast(MutableBytes data, int root) override {
    if (IsSmall(data.size())) return leaders_.Broadcast(data, root);
    return IsShort(Share(data, 0, size()).size())
               ? Backend::Broadcast(data, root)
               : pipeline_.Broadcast(data, root);
  }

  absl::Status AllGather(Bytes in,
                         absl::Span<const MutableBytes> out) override {
    if (IsSmall(TotalSize(out))) return leaders_.AllGather(in, out);
    return IsShort(Longest(out)) ? Backend::AllGather(in, out)
                                 : pipeline_.AllGather(in, out);
  }

  // Unless a large group forwards them, each piece crosses once. A device side
  // also counts on each pair's steps being independent of the others'.
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override {
    return IsSmall(longest * size()) || (IsLarge() && IsShort(longest))
               ? algorithms().ForwardedAllToAll(in, out, longest)
               : algorithms().DirectAllToAll(in, out, longest);
  }

  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override {
    if (IsSmall(TotalSize(in))) {
      return leaders_.ReduceScatter(in, out, reduction);
    }
    return IsShort(Longest(in)) ? Backend::ReduceScatter(in, out, reduction)
                                : pipeline_.ReduceScatter(in, out, reduction);
  }

  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override {
    if (IsSmall(in.size())) return leaders_.ReduceTo(root, in, out, reduction);
    return IsShort(Share(in, 0, size()).size())
               ? algorithms().ForwardedReduce(root, in, out, reduction)
               : pipeline_.ReduceTo(root, in, out, reduction);
  }

 private:
  bool IsLarge() const { return size() > Algorithms::kLargeGroup; }

  // In the pipeline a rank talks to every other part, and its steps grow with
  // the number of waves. These two say when a call avoids that. A device side
  // has only the pipeline, so its peers must keep to it.
  //
  // A small call in a large group goes through the leaders.
  bool IsSmall(size_t total) const {
    return !meets_device_side_ && IsLarge() && total > 0 &&
           total <= Algorithms::kSmallCall;
  }

  // Where the waves are many, short pieces are forwarded as in a flat group,
  // and reduced with Fold.
  bool IsShort(size_t longest) const {
    return !meets_device_side_ && Bruck::Pays(most_waves_, longest);
  }

  const Topology topology_;
  const int part_;
  const int most_waves_ = MostWaves(topology_);
  const std::unique_ptr<Backend> inner_;
  const std::unique_ptr<Backend> cross_;
  LinkWorker link_worker_{*this};
  Pipeline pipeline_;
  Leaders leaders_;
  bool meets_device_side_ = false;  // In the call that was opened last.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, Topology topology,
    std::unique_ptr<Backend> inner, std::unique_ptr<Backend> cross) {
  const int rank = rendezvous.rank();
  if (topology.size() != rendezvous.size() ||
      cross->size() != topology.size() || cross->rank() != rank ||
      inner->rank() != topology.local_rank(rank) ||
      inner->size() != std::ssize(topology.ranks(topology.part_of(rank)))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", rank, " of the topology ", topology.ToString(), " is rank ",
        inner->rank(), " of ", inner->size(), " in its inner backend and rank ",
        cross->rank(), " of ", cross->size(), " in its cross backend"));
  }
  return std::make_unique<HeterBackend>(std::move(topology), std::move(inner),
                                        std::move(cross));
}

}  // namespace weft::heter
