// Backend's defaults. This is the one place that chooses among the algorithms.

#include "weft/process_group/backend.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/device_backend.h"
#include "weft/process_group/p2p/streams.h"

namespace weft {

absl::Status Algorithms::Transfer(absl::Span<const Outgoing> sends,
                                  absl::Span<const Incoming> receives) {
  if (peers_.empty()) return backend_.Transfer(sends, receives);
  const auto address = [&]<typename Message>(absl::Span<const Message> batch) {
    absl::InlinedVector<Message, Bruck::kMaxRadix> addressed;
    for (const auto& [place, data] : batch) {
      addressed.push_back({peers_[place], data});
    }
    return addressed;
  };
  return backend_.Transfer(address(sends), address(receives));
}

absl::Status Algorithms::Broadcast(MutableBytes data, int root) {
  if (size_ == 1) return absl::OkStatus();
  if (size_ > kLargeGroup && data.size() <= kSmallCall) {
    return TreeBroadcast(data, root);
  }
  return Bruck::Pays(size_, Share(data, 0, size_).size())
             ? ForwardedBroadcast(data, root)
             : DirectBroadcast(data, root);
}

absl::Status Algorithms::AllGather(Bytes in,
                                   absl::Span<const MutableBytes> out) {
  return Bruck::Pays(size_, Longest(out)) ? ForwardedAllGather(in, out)
                                          : DirectAllGather(in, out);
}

absl::Status Algorithms::ReduceTo(int root, Bytes in, MutableBytes out,
                                  const Reduction& reduction) {
  if (size_ > kWidestRow && in.size() <= kSmallCall) {
    return ReduceByRows(root, in, out, reduction);
  }
  return Bruck::Pays(size_, Share(in, 0, size_).size())
             ? ForwardedReduce(root, in, out, reduction)
             : DirectReduce(root, in, out, reduction);
}

Backend::Backend(int rank, int size)
    : rank_(rank),
      size_(size),
      algorithms_(std::make_unique<Algorithms>(*this, rank, size)) {}

Backend::Backend(std::shared_ptr<Transport> transport, int rank,
                 std::vector<int> peers)
    : Backend(rank, static_cast<int>(peers.size())) {
  transport_ = std::move(transport);
  peers_ = std::move(peers);
}

Backend::~Backend() = default;

std::string Backend::name() const {
  return transport_ ? transport_->name() : "solo";
}

Route Backend::RouteTo(int peer) const {
  return transport_ ? Route{transport_.get(), peers_[peer]} : Route();
}

void Backend::Bind(const GroupContext& context, absl::Span<const int> ranks) {
  context_ = context;
  group_ranks_.assign(ranks.begin(), ranks.end());
}

absl::Status Backend::Transfer(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives) {
  if (sends.empty() && receives.empty()) return absl::OkStatus();
  if (!transport_) return absl::UnimplementedError("there is no transport");
  return context_.streams->Transfer(group_ranks_, sends, receives);
}

void Backend::Attach(std::unique_ptr<DeviceBackend> device_backend) {
  device_backend_ = std::move(device_backend);
}

void Backend::AbortAll() {
  Abort();
  if (context_.streams != nullptr) context_.streams->Abort();
  if (device_backend_) device_backend_->Abort();
}

// Every rank gets every payload, so together they are held to the size of a
// small call. Beyond one row, even the shortest cost more than a reduction.
size_t Backend::inline_limit() const {
  if (size_ > Algorithms::kWidestRow) return 0;
  return Algorithms::kSmallCall / std::max(size_ - 1, 1);
}

size_t Backend::header_room() const {
  return EncodedSize(std::max(inline_limit(), kMaxReasonSize));
}

absl::Status Backend::ExchangeHeaders(const CallHeader& mine,
                                      absl::Span<CallHeader> all) {
  return algorithms_->ExchangeHeaders({&mine, 1}, {}, header_room(), all);
}

void Backend::Fold(const Reduction& reduction,
                   absl::Span<const void* const> inputs, void* out,
                   size_t count) {
  Reduce(reduction, inputs, out, count);
}

absl::Status Backend::Copy(Bytes from, std::byte* to) {
  CopyBytes(from, to);
  return absl::OkStatus();
}

absl::Status Backend::Broadcast(MutableBytes data, int root) {
  return algorithms_->Broadcast(data, root);
}

absl::Status Backend::AllGather(Bytes in, absl::Span<const MutableBytes> out) {
  return algorithms_->AllGather(in, out);
}

absl::Status Backend::AllToAll(absl::Span<const Bytes> in,
                               absl::Span<const MutableBytes> out,
                               size_t longest) {
  return Bruck::Pays(size_, longest)
             ? algorithms_->ForwardedAllToAll(in, out, longest)
             : algorithms_->DirectAllToAll(in, out, longest);
}

absl::Status Backend::Exchange(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives) {
  return algorithms_->Exchange(sends, receives);
}

absl::Status Backend::ReduceScatter(absl::Span<const Bytes> in,
                                    MutableBytes out,
                                    const Reduction& reduction) {
  return Bruck::Pays(size_, Longest(in))
             ? algorithms_->ForwardedReduceScatter(in, out, reduction)
             : algorithms_->DirectReduceScatter(in, out, reduction);
}

absl::Status Backend::ReduceTo(int root, Bytes in, MutableBytes out,
                               const Reduction& reduction) {
  return algorithms_->ReduceTo(root, in, out, reduction);
}

absl::Status Backend::ReduceJoined(int root, absl::Span<const Bytes> in,
                                   absl::Span<const MutableBytes> out,
                                   const Reduction& reduction) {
  Scratch scratch;
  const MutableBytes joined = scratch.Get(TotalSize(in));
  std::byte* place = joined.data();
  for (const Bytes piece : in) {
    CopyBytes(piece, std::exchange(place, place + piece.size()));
  }
  WEFT_RETURN_IF_ERROR(
      ReduceTo(root, joined, out.empty() ? MutableBytes() : joined, reduction));
  Bytes rest = joined;
  for (const MutableBytes piece : out) {
    CopyBytes(rest.first(piece.size()), piece.data());
    rest.remove_prefix(piece.size());
  }
  return absl::OkStatus();
}

}  // namespace weft
