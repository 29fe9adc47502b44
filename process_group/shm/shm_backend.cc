#include "weft/process_group/shm/shm_backend.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/copy.h"
#include "weft/process_group/shm/cache_policy.h"
#include "weft/process_group/shm/chain.h"
#include "weft/process_group/shm/rounds.h"
#include "weft/process_group/shm/shm_transport.h"

namespace weft::shm {
namespace {

constexpr size_t kCapacity = Rounds::kCapacity;
static_assert(kCapacity / kMaxRanks >= kCacheLine);

// Whole cache lines, so that no cut falls inside an element.
size_t ShareSize(size_t bytes, size_t parts) {
  return ((bytes - 1) / (parts * kCacheLine) + 1) * kCacheLine;
}

class ShmBackend final : public Backend {
 public:
  ShmBackend(std::shared_ptr<Transport> transport, std::shared_ptr<Host> host,
             std::shared_ptr<SlabPool> pool, std::shared_ptr<void> block,
             int rank, const std::vector<int>& peers, bool crowded)
      : Backend(std::move(transport), rank, peers),
        rounds_(std::move(host), std::move(pool), std::move(block), rank, peers,
                crowded),
        cell_(rounds_.cell_size()),
        inputs_(peers.size()) {}

  void Bind(const GroupContext& context, absl::Span<const int> ranks) override {
    Backend::Bind(context, ranks);
    rounds_.Bind(engine());
  }

  void Abort() override { rounds_.Abort(); }
  void BeginData() override { rounds_.BeginData(); }
  void EndData() override { rounds_.EndData(); }

  // Every rank reads every payload, so the limit falls as ranks are added. Two
  // ranks with a core each soon gain more from their cells than a round costs.
  size_t inline_limit() const override {
    if (size() == 2 && !rounds_.crowded()) return 2 << 10;
    return std::clamp<size_t>((32 << 10) / size(), 1024, Rounds::kMaxPayload);
  }

  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    return rounds_.ExchangeHeaders(mine, all) ? absl::OkStatus()
                                              : BackendAborted();
  }

  absl::Status Broadcast(MutableBytes data, int root) override {
    const OutputWriter writer(data.size(), /*in_place=*/false);
    // In two blocks at least, so that the root writes while the others read.
    const size_t step =
        std::clamp<size_t>(Share(data, 0, 2).size(), 16 << 10, kCapacity);
    CachePolicy policy;
    for (size_t offset = 0; offset < data.size(); offset += step) {
      const MutableBytes block = data.subspan(offset, step);
      if (rank() == root) {
        const Bytes ahead =
            Window(data, offset + step, writer.large() ? step : 0);
        if (writer.large() && policy.Next(CachePolicy::Time::clock::now())) {
          CopyAroundCache(block, rounds_.next_notice(), ahead);
        } else {
          CopyInVectors(block, rounds_.next_notice(), ahead);
        }
      }
      rounds_.Publish({.notices = true});
      if (!rounds_.Await()) return BackendAborted();
      if (rank() == root) continue;
      writer.Write({rounds_.notice_of(root), block.size()}, block.data());
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(Bytes in,
                         absl::Span<const MutableBytes> out) override {
    constexpr size_t kStep = kCapacity / 2;
    const OutputWriter writer(TotalSize(out), /*in_place=*/false);
    const size_t longest = Longest(out);
    for (size_t offset = 0; offset < longest; offset += kStep) {
      const Bytes block = Window(in, offset, kStep);
      CopyInVectors(block, rounds_.next_notice());
      rounds_.Publish({.notices = true});
      writer.Write(block, Window(out[rank()], offset, kStep).data());
      if (!rounds_.Await()) return BackendAborted();
      Bytes ahead = Window(in, offset + kStep, kStep);
      ForEachPeer([&](int peer) {
        const MutableBytes to = Window(out[peer], offset, kStep);
        writer.Write({rounds_.notice_of(peer), to.size()}, to.data(),
                     std::exchange(ahead, {}));
      });
    }
    return absl::OkStatus();
  }

  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override {
    const OutputWriter writer(TotalSize(out),
                              in[rank()].data() == out[rank()].data());
    for (size_t offset = 0; offset < longest; offset += cell_) {
      const auto piece = [&](int peer) {
        return Window(in[peer], offset, cell_);
      };
      const auto deliver = [&](int peer, const std::byte* from) {
        const MutableBytes to = Window(out[peer], offset, cell_);
        writer.Write({from, to.size()}, to.data(),
                     Window(in[peer], offset + cell_, cell_));
      };
      Deal(piece);
      rounds_.Publish({.cells = true});
      deliver(rank(), piece(rank()).data());
      if (!rounds_.Await()) return BackendAborted();
      ForEachPeer([&](int peer) { deliver(peer, rounds_.cell(peer)); });
    }
    return absl::OkStatus();
  }

  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override {
    const OutputWriter writer(out.size(), in[rank()].data() == out.data());
    const int neighbour = (rank() + 1) % size();
    const size_t longest = Longest(in);
    for (size_t offset = 0; offset < longest; offset += cell_) {
      const auto piece = [&](int peer) {
        return Window(in[peer], offset, cell_);
      };
      Deal(piece);
      rounds_.Publish({.cells = true});
      if (!rounds_.Await()) return BackendAborted();
      const MutableBytes to = Window(out, offset, cell_);
      // A large result is made in a cell, and the writer takes it from there.
      std::byte* const result =
          writer.large() ? rounds_.cell(neighbour) : to.data();
      Combine(reduction, piece(rank()), 0, result);
      writer.Write({result, to.size()}, to.data(),
                   Window(in[neighbour], offset + cell_, cell_));
    }
    return absl::OkStatus();
  }

  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override {
    return ReduceJoined(root, {&in, 1}, {&out, out.empty() ? 0u : 1u},
                        reduction);
  }

  // Each rank reduces one share of every block, and posts the result. A round
  // carries the inputs of one block and the results of the block before.
  absl::Status ReduceJoined(int /*root*/, absl::Span<const Bytes> in,
                            absl::Span<const MutableBytes> out,
                            const Reduction& reduction) override {
    chain_.Assign(in);
    const size_t total = chain_.size();
    const size_t block_size = cell_ * size();
    const OutputWriter writer(total,
                              !out.empty() && in[0].data() == out[0].data());
    const auto part = [&](const Chain::Link& link, size_t later = 0) {
      return Window(in[link.piece], link.offset + later, link.size);
    };
    // Meanwhile fetches the input that is `ahead` bytes further on.
    const auto deliver = [&](Stretch share, const std::byte* result,
                             size_t ahead) {
      if (out.empty()) return;
      chain_.Walk(share, [&](const Chain::Link& link) {
        writer.Write({result + link.place, link.size},
                     out[link.piece].data() + link.offset, part(link, ahead));
      });
    };

    Block previous;
    for (size_t offset = 0;; offset += block_size) {
      const bool more = offset < total;
      const Block block = {
          offset,
          more ? std::min(cell_, ShareSize(total - offset, size())) : 0};
      ForEachPeer([&](int peer) {
        std::byte* const cell = rounds_.cell(peer);
        chain_.Walk(block.share(peer), [&](const Chain::Link& link) {
          CopyInVectors(part(link), cell + link.place);
        });
      });
      rounds_.Publish({.cells = more, .notices = offset > 0});
      if (!rounds_.Await()) return BackendAborted();
      ForEachPeer([&](int peer) {
        deliver(previous.share(peer), rounds_.notice_of(peer), 2 * block_size);
      });
      if (!more) return absl::OkStatus();

      std::byte* const result = rounds_.next_notice();
      chain_.Walk(block.share(rank()), [&](const Chain::Link& link) {
        Combine(reduction, part(link), link.place, result + link.place);
      });
      deliver(block.share(rank()), result, block_size);
      previous = block;
    }
  }

 private:
  // What the ranks reduce in one round.
  struct Block {
    Stretch share(int rank) const {
      return {offset + share_size * rank, offset + share_size * (rank + 1)};
    }

    size_t offset = 0;
    size_t share_size = 0;
  };

  // From the next rank on, so that the ranks do not all read the same one.
  template <typename Visit>
  void ForEachPeer(Visit visit) {
    for (int peer = rank() + 1; peer < size(); ++peer) visit(peer);
    for (int peer = 0; peer < rank(); ++peer) visit(peer);
  }

  // Puts `piece(peer)` in each peer's cell.
  template <typename Piece>
  void Deal(Piece piece) {
    ForEachPeer(
        [&](int peer) { CopyInVectors(piece(peer), rounds_.cell(peer)); });
  }

  // Reduces `own` with what the peers have dealt, from `offset` of their cells.
  void Combine(const Reduction& reduction, Bytes own, size_t offset,
               std::byte* out) {
    ForEachPeer([&](int peer) { inputs_[peer] = rounds_.cell(peer) + offset; });
    inputs_[rank()] = own.data();
    Reduce(reduction, inputs_, out, own.size() / SizeOf(reduction.from));
  }

  Rounds rounds_;
  const size_t cell_;  // Its size.
  std::vector<const void*> inputs_;
  Chain chain_;
};

}  // namespace

absl::StatusOr<Connection> Connection::Open(const Rendezvous& rendezvous) {
  Connection connection;
  WEFT_ASSIGN_OR_RETURN(connection.host_, Host::Connect(rendezvous));
  connection.transport_ = CreateTransport(connection.host_);
  connection.pool_ = std::make_shared<SlabPool>();
  return connection;
}

// Spinning would only hold up a rank that needs this core.
EngineOptions Connection::engine_options() const {
  std::vector<int> all(host_->size());
  std::iota(all.begin(), all.end(), 0);
  return {.event = {host_, &host_->of(host_->rank()).event},
          .spin = !host_->AreCrowded(all),
          .yield_time = EngineOptions::kLongYield};
}

absl::StatusOr<uint64_t> Connection::AllocateBlock(int size) const {
  return host_->Allocate(Rounds::BlockSize(size));
}

absl::StatusOr<std::unique_ptr<Backend>> Connection::CreateBackend(
    int rank, const std::vector<int>& peers, uint64_t block) const {
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<void> memory,
      host_->Map(block, Rounds::BlockSize(static_cast<int>(peers.size()))));
  return std::make_unique<ShmBackend>(transport_, host_, pool_,
                                      std::move(memory), rank, peers,
                                      host_->AreCrowded(peers));
}

}  // namespace weft::shm
