#include "weft/process_group/mpi/mpi_backend.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/core/copy.h"
#include "weft/process_group/mpi/bounce_buffer.h"
#include "weft/process_group/mpi/environment.h"
#include "weft/process_group/mpi/huge_pages.h"
#include "weft/process_group/mpi/mpi_transport.h"
#include "weft/process_group/mpi/reducer.h"

namespace weft::mpi {
namespace {

// What one MPI call moves between two ranks.
constexpr size_t kPieceSize = 256 << 10;

// What the backends of a job share.
struct Shared {
  explicit Shared(MPI_Comm comm) : transport(CreateTransport(comm)) {}

  std::shared_ptr<Transport> transport;
  // A group keeps its headers from one call to the next, and the rest only
  // during a call.
  HugePages headers{/*count=*/15, /*pages=*/1};
  HugePages data{/*count=*/2, /*pages=*/8};
};

// The MPI operator for a reduction that is exact in any order. Signed integers
// are reduced as unsigned, which wrap. Bytes, min and max are left out: some
// MPIs saturate the first and compare the others with the wrong sign.
std::optional<MPI_Op> NativeOp(const Reduction& reduction) {
  if (IsFloating(reduction.from) || SizeOf(reduction.from) < 4) return {};
  switch (reduction.op) {
    case ReduceOp::kSum:
      return MPI_SUM;
    case ReduceOp::kProduct:
      return MPI_PROD;
    case ReduceOp::kBitAnd:
      return MPI_BAND;
    case ReduceOp::kBitOr:
      return MPI_BOR;
    case ReduceOp::kBitXor:
      return MPI_BXOR;
    default:
      return {};
  }
}

size_t ToLines(size_t size) {
  return (size + kCacheLine - 1) / kCacheLine * kCacheLine;
}

int Count(Bytes bytes) { return static_cast<int>(bytes.size()); }

class MpiBackend final : public Backend {
 public:
  MpiBackend(std::shared_ptr<const Shared> shared, int rank,
             std::vector<int> peers, MPI_Comm comm)
      : Backend(shared->transport, rank, std::move(peers)),
        shared_(std::move(shared)),
        comm_(comm),
        bruck_(rank, size()) {}

  ~MpiBackend() override {
    if (left_healthy_) Retire(comm_);
  }

  void Abort() override { aborted_ = true; }

  void Flush(Deadline /*deadline*/) override { left_healthy_ = true; }

  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    BounceBuffer& buffer =
        headers_ ? *headers_
                 : headers_.emplace(shared_->headers, header_room() * size(),
                                    comm_, engine(), aborted_);
    const MutableBytes space = buffer.memory();
    // Peers have these lines, so this beats the copy that Encode would make.
    const MutableBytes payload =
        space.subspan(EncodedSize(0), mine.payload.size());
    CopyInVectors(mine.payload, payload.data());
    WEFT_RETURN_IF_ERROR(
        bruck_.ExchangeHeaders({mine.descriptor, payload}, space, all,
                               [&](absl::Span<const Outgoing> sends,
                                   absl::Span<const Incoming> receives) {
                                 for (const Incoming& message : receives)
                                   buffer.Receive(0, message);
                                 for (const Outgoing& message : sends)
                                   buffer.Send(0, message);
                                 return buffer.Wait(0);
                               }));
    all[rank()] = mine;  // A peer that read the copy took it from this cache.
    return absl::OkStatus();
  }

  absl::Status Broadcast(MutableBytes data, int root) override {
    BounceBuffer buffer = Borrow(std::min(data.size(), kPieceSize));
    for (size_t offset = 0; offset < data.size(); offset += kPieceSize) {
      const MutableBytes piece = data.subspan(offset, kPieceSize);
      const MutableBytes staged = buffer.memory().first(piece.size());
      if (rank() == root) CopyBytes(piece, staged.data());
      WEFT_RETURN_IF_ERROR(buffer.Run("MPI_Ibcast", [&](MPI_Request* request) {
        return MPI_Ibcast(staged.data(), Count(staged), MPI_BYTE, root, comm_,
                          request);
      }));
      if (rank() != root) CopyBytes(staged, piece.data());
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(Bytes in,
                         absl::Span<const MutableBytes> out) override {
    const size_t longest = Longest(out);
    // MPI's vector collectives take a message for each rank.
    if (Bruck::Pays(size(), longest)) return Backend::AllGather(in, out);
    const size_t step = std::min(longest, step_size());
    BounceBuffer buffer = Borrow(Layout::Size(size(), step));
    const Layout layout(buffer.memory(), size(), step);
    for (size_t offset = 0; offset < longest; offset += step) {
      layout.Describe(out, offset);
      CopyBytes(Window(in, offset, step), layout.data + step * rank());
      WEFT_RETURN_IF_ERROR(
          buffer.Run("MPI_Iallgatherv", [&](MPI_Request* request) {
            return MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, layout.data,
                                   layout.counts, layout.offsets, MPI_BYTE,
                                   comm_, request);
          }));
      layout.CopyOut(out, offset);
    }
    return absl::OkStatus();
  }

  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override {
    if (Bruck::Pays(size(), longest))
      return Backend::AllToAll(in, out, longest);
    const size_t step = std::min(longest, step_size());
    const size_t side = Layout::Size(size(), step);
    BounceBuffer buffer = Borrow(2 * side);
    const Layout from(buffer.memory(), size(), step);
    const Layout to(buffer.memory().subspan(side), size(), step);
    for (size_t offset = 0; offset < longest; offset += step) {
      from.Describe(in, offset);
      to.Describe(out, offset);
      for (int peer = 0; peer < size(); ++peer) {
        CopyBytes(Window(in[peer], offset, step), from.data + step * peer);
      }
      WEFT_RETURN_IF_ERROR(
          buffer.Run("MPI_Ialltoallv", [&](MPI_Request* request) {
            return MPI_Ialltoallv(from.data, from.counts, from.offsets,
                                  MPI_BYTE, to.data, to.counts, to.offsets,
                                  MPI_BYTE, comm_, request);
          }));
      to.CopyOut(out, offset);
    }
    return absl::OkStatus();
  }

  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override {
    const std::optional<MPI_Op> op = NativeOp(reduction);
    if (!op) {
      if (Bruck::Pays(size(), Share(in, 0, size()).size())) {
        return Backend::ReduceTo(root, in, out, reduction);
      }
      BounceBuffer buffer = Borrow(ReducerMemory(size(), in.size()));
      return RunReducer(buffer, rank(), size(), root, in, out, reduction);
    }
    BounceBuffer buffer = Borrow(2 * std::min(in.size(), kPieceSize));
    const int element = static_cast<int>(SizeOf(reduction.from));
    MPI_Datatype type = element == 4 ? MPI_UINT32_T : MPI_UINT64_T;
    for (size_t offset = 0; offset < in.size(); offset += kPieceSize) {
      const Bytes piece = in.subspan(offset, kPieceSize);
      std::byte* const from = buffer.memory().data();
      std::byte* const to = from + piece.size();
      const int count = Count(piece) / element;
      CopyBytes(piece, from);
      const bool to_all = root == kEveryRank;
      WEFT_RETURN_IF_ERROR(buffer.Run(
          to_all ? "MPI_Iallreduce" : "MPI_Ireduce", [&](MPI_Request* request) {
            return to_all ? MPI_Iallreduce(from, to, count, type, *op, comm_,
                                           request)
                          : MPI_Ireduce(from, to, count, type, *op, root, comm_,
                                        request);
          }));
      if (!out.empty()) CopyBytes({to, piece.size()}, out.data() + offset);
    }
    return absl::OkStatus();
  }

 private:
  // The arguments of one side of a vector collective. They are staged too, for
  // MPI may read them for as long as it uses the data.
  struct Layout {
    static size_t Size(size_t ranks, size_t step) {
      return ToLines(2 * sizeof(int) * ranks) + ToLines(step * ranks);
    }

    Layout(MutableBytes memory, size_t ranks, size_t step_size)
        : step(step_size),
          counts(reinterpret_cast<int*>(memory.data())),
          offsets(counts + ranks),
          data(memory.data() + Size(ranks, 0)) {}

    template <typename Pieces>
    void Describe(const Pieces& pieces, size_t offset) const {
      for (size_t peer = 0; peer < pieces.size(); ++peer) {
        counts[peer] = Count(Window(pieces[peer], offset, step));
        offsets[peer] = static_cast<int>(step * peer);
      }
    }

    void CopyOut(absl::Span<const MutableBytes> out, size_t offset) const {
      for (size_t peer = 0; peer < out.size(); ++peer) {
        const MutableBytes to = Window(out[peer], offset, step);
        CopyBytes({data + step * peer, to.size()}, to.data());
      }
    }

    size_t step;
    int* counts;
    int* offsets;
    std::byte* data;
  };

  BounceBuffer Borrow(size_t size) const {
    return {shared_->data, size, comm_, engine(), aborted_};
  }

  const std::shared_ptr<const Shared> shared_;
  MPI_Comm comm_;
  std::atomic<bool> aborted_ = false;
  bool left_healthy_ = false;
  Bruck bruck_;
  std::optional<BounceBuffer> headers_;  // From the first call on.
};

// Tells apart the communicators that threads are making at one time. A group
// uses its first rank's, and ranks take turns through the tags that MPI has.
int NextTag() {
  int rank = 0;
  int size = 0;
  int* highest = nullptr;
  int found = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &found);
  static std::atomic<int64_t> turn = 0;
  // Some MPIs add to the tag, and some send with it on the parent. So stay well
  // below the limit, and clear of the transport's frames.
  return kMessageTag + 1 +
         static_cast<int>((turn++ * size + rank) % (*highest / 2));
}

// `ranks` has the number in `parent` of each rank of the rendezvous.
absl::StatusOr<MPI_Comm> CreateCommunicator(const Rendezvous& rendezvous,
                                            MPI_Comm parent,
                                            const std::vector<int>& ranks) {
  // MPI cannot be interrupted while it makes a communicator. This also shows
  // that every rank has come this far.
  WEFT_ASSIGN_OR_RETURN(const std::string chosen,
                        rendezvous.Combine("tag", "", [](const auto&) {
                          return absl::StrCat(NextTag());
                        }));
  int tag = 0;
  if (!absl::SimpleAtoi(chosen, &tag)) {
    return absl::DataLossError("rank 0 sent a malformed MPI tag");
  }

  const ReturningErrors returning(parent);
  MPI_Group everyone;
  MPI_Group members;
  MPI_Comm comm = MPI_COMM_NULL;
  WEFT_RETURN_IF_ERROR(
      Check(MPI_Comm_group(parent, &everyone), "MPI_Comm_group"));
  absl::Status status =
      Check(MPI_Group_incl(everyone, rendezvous.size(), ranks.data(), &members),
            "MPI_Group_incl");
  if (status.ok()) {
    status = Check(MPI_Comm_create_group(parent, members, tag, &comm),
                   "MPI_Comm_create_group");
    MPI_Group_free(&members);
  }
  MPI_Group_free(&everyone);
  WEFT_RETURN_IF_ERROR(status);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

}  // namespace

absl::StatusOr<BackendFactory> Connect(const Rendezvous& rendezvous,
                                       MPI_Comm parent) {
  WEFT_RETURN_IF_ERROR(Initialize());
  int parent_rank = 0;
  int parent_size = 0;
  WEFT_RETURN_IF_ERROR(
      Check(MPI_Comm_rank(parent, &parent_rank), "MPI_Comm_rank"));
  WEFT_RETURN_IF_ERROR(
      Check(MPI_Comm_size(parent, &parent_size), "MPI_Comm_size"));

  WEFT_ASSIGN_OR_RETURN(const auto numbers,
                        rendezvous.AllGather("mpi", absl::StrCat(parent_rank)));
  std::vector<int> ranks(numbers.size());
  std::vector<bool> seen(parent_size);
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    if (!absl::SimpleAtoi(numbers[rank], &ranks[rank]) || ranks[rank] < 0 ||
        ranks[rank] >= parent_size || seen[ranks[rank]]) {
      return absl::FailedPreconditionError(absl::StrCat(
          "rank ", rendezvous.group_rank(rank), " is MPI rank ", numbers[rank],
          ", which does not fit this MPI job of ", parent_size,
          "; start the ranks of an MPI cluster with one mpirun"));
    }
    seen[ranks[rank]] = true;
  }

  WEFT_ASSIGN_OR_RETURN(MPI_Comm cluster,
                        CreateCommunicator(rendezvous, parent, ranks));
  return [cluster, shared = std::make_shared<const Shared>(cluster)](
             const Rendezvous& group, const std::vector<int>& peers)
             -> absl::StatusOr<std::unique_ptr<Backend>> {
    WEFT_ASSIGN_OR_RETURN(MPI_Comm comm,
                          CreateCommunicator(group, cluster, peers));
    return std::make_unique<MpiBackend>(shared, group.rank(), peers, comm);
  };
}

}  // namespace weft::mpi
