#include "weft/process_group/mpi/mpi_backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/core/backlog.h"
#include "weft/process_group/mpi/bounce_buffer.h"
#include "weft/process_group/mpi/environment.h"
#include "weft/process_group/mpi/reducer.h"
#include "weft/process_group/shm/copy.h"

namespace weft::mpi {
namespace {

// What one MPI call moves between two ranks.
constexpr size_t kPieceSize = 256 << 10;

// Memory of Weft's own, and the request that may be using it.
class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = delete;
  ~Stage() {
    if (busy()) Abandon(std::move(memory_));
  }

  bool busy() const { return request_ != MPI_REQUEST_NULL; }
  MPI_Request* request() { return &request_; }
  MutableBytes Get(size_t size) { return memory_->Get(size); }

  // Returns whether the request has ended, in `status` if it failed.
  bool Test(absl::Status& status, MPI_Status* result = MPI_STATUS_IGNORE) {
    int done = 0;
    if (status.ok())
      status = Check(MPI_Test(&request_, &done, result), "MPI_Test");
    return done != 0 && status.ok();
  }

  // Only for a receive.
  void Cancel() { CancelReceive(request_); }

 private:
  std::shared_ptr<Scratch> memory_ = std::make_shared<Scratch>();
  MPI_Request request_ = MPI_REQUEST_NULL;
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

int Count(Bytes bytes) { return static_cast<int>(bytes.size()); }

class MpiBackend final : public Backend {
 public:
  MpiBackend(int rank, int size, MPI_Comm comm)
      : Backend(rank, size),
        comm_(comm),
        bounce_buffer_(comm, /*tag=*/kChannels, aborted_),
        bruck_(rank, size),
        reducer_(bounce_buffer_, rank, size),
        sending_(static_cast<size_t>(kChannels) * size),
        receiving_(static_cast<size_t>(kChannels) * size) {}

  ~MpiBackend() override {
    letters_.Cancel();
    bounce_buffer_.CancelReceives();
    for (Stage& stage : receiving_) stage.Cancel();
    if (left_healthy_) Retire(comm_);
  }

  std::string name() const override { return "mpi"; }

  absl::Status Transfer(Channel channel, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    Backlog<Outgoing> to_send(sends);
    Backlog<Incoming> to_receive(receives);
    const int tag = static_cast<int>(channel);
    absl::Status status;
    while (!to_send.empty() || !to_receive.empty()) {
      WEFT_RETURN_IF_ERROR(Await(status, [&] {
        bool moved = false;
        to_receive.Advance([&](Incoming& message) {
          return Pull(tag, message, moved, status);
        });
        to_send.Advance([&](Outgoing& message) {
          return Push(tag, message, moved, status);
        });
        return moved;
      }));
    }
    return absl::OkStatus();
  }

  absl::Status Listen(LetterHandler handler) override {
    const MutableBytes letter = letters_.Get(kMaxControlSize + 1);
    while (true) {
      absl::Status status =
          Check(MPI_Irecv(letter.data(), Count(letter), MPI_BYTE,
                          MPI_ANY_SOURCE, static_cast<int>(Channel::kControl),
                          comm_, letters_.request()),
                "MPI_Irecv");
      MPI_Status result;
      WEFT_RETURN_IF_ERROR(
          Await(status, [&] { return letters_.Test(status, &result); }));
      WEFT_RETURN_IF_ERROR(handler(result.MPI_SOURCE, letter));
    }
  }

  void Abort() override { aborted_ = true; }

  void Flush(Deadline /*deadline*/) override { left_healthy_ = true; }

  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    WEFT_ASSIGN_OR_RETURN(const MutableBytes space,
                          bounce_buffer_.Get(header_room() * size()));
    // Peers have these lines, so this beats the copy that ExchangeHeaders would
    // make.
    const MutableBytes payload =
        space.subspan(EncodedSize(0), mine.payload.size());
    shm::CopyInVectors(mine.payload, payload.data());
    WEFT_RETURN_IF_ERROR(
        bruck_.ExchangeHeaders({mine.descriptor, payload}, space, all,
                               [&](absl::Span<const Outgoing> sends,
                                   absl::Span<const Incoming> receives) {
                                 for (const Incoming& message : receives)
                                   bounce_buffer_.Receive(0, message);
                                 for (const Outgoing& message : sends)
                                   bounce_buffer_.Send(0, message);
                                 return bounce_buffer_.Wait(0);
                               }));
    all[rank()] = mine;  // A peer that read the copy took it from this cache.
    return absl::OkStatus();
  }

  absl::Status Broadcast(MutableBytes data, int root) override {
    for (size_t offset = 0; offset < data.size(); offset += kPieceSize) {
      const MutableBytes piece = data.subspan(offset, kPieceSize);
      const MutableBytes staged = collective_.Get(piece.size());
      if (rank() == root) CopyBytes(piece, staged.data());
      WEFT_RETURN_IF_ERROR(Complete(
          "MPI_Ibcast", MPI_Ibcast(staged.data(), Count(staged), MPI_BYTE, root,
                                   comm_, collective_.request())));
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
    for (size_t offset = 0; offset < longest; offset += step) {
      const auto [layout, unused] = LayOut(step);
      layout.Describe(out, offset);
      CopyBytes(Window(in, offset, step), layout.data + step * rank());
      WEFT_RETURN_IF_ERROR(
          Complete("MPI_Iallgatherv",
                   MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, layout.data,
                                   layout.counts, layout.offsets, MPI_BYTE,
                                   comm_, collective_.request())));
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
    for (size_t offset = 0; offset < longest; offset += step) {
      const auto [from, to] = LayOut(step);
      from.Describe(in, offset);
      to.Describe(out, offset);
      for (int peer = 0; peer < size(); ++peer) {
        CopyBytes(Window(in[peer], offset, step), from.data + step * peer);
      }
      WEFT_RETURN_IF_ERROR(
          Complete("MPI_Ialltoallv",
                   MPI_Ialltoallv(from.data, from.counts, from.offsets,
                                  MPI_BYTE, to.data, to.counts, to.offsets,
                                  MPI_BYTE, comm_, collective_.request())));
      to.CopyOut(out, offset);
    }
    return absl::OkStatus();
  }

  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override {
    const std::optional<MPI_Op> op = NativeOp(reduction);
    if (!op) {
      return Bruck::Pays(size(), Share(in, 0, size()).size())
                 ? Backend::ReduceTo(root, in, out, reduction)
                 : reducer_.ReduceTo(root, in, out, reduction);
    }
    const int element = static_cast<int>(SizeOf(reduction.from));
    MPI_Datatype type = element == 4 ? MPI_UINT32_T : MPI_UINT64_T;
    for (size_t offset = 0; offset < in.size(); offset += kPieceSize) {
      const Bytes piece = in.subspan(offset, kPieceSize);
      std::byte* const from = collective_.Get(2 * piece.size()).data();
      std::byte* const to = from + piece.size();
      const int count = Count(piece) / element;
      CopyBytes(piece, from);
      WEFT_RETURN_IF_ERROR(
          root == kEveryRank
              ? Complete("MPI_Iallreduce",
                         MPI_Iallreduce(from, to, count, type, *op, comm_,
                                        collective_.request()))
              : Complete("MPI_Ireduce",
                         MPI_Ireduce(from, to, count, type, *op, root, comm_,
                                     collective_.request())));
      if (!out.empty()) CopyBytes({to, piece.size()}, out.data() + offset);
    }
    return absl::OkStatus();
  }

 private:
  // The arguments of one side of a vector collective. They are staged too, for
  // MPI may read them for as long as it uses the data.
  struct Layout {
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

  std::array<Layout, 2> LayOut(size_t step) {
    const size_t ranks = size();
    int* const numbers = reinterpret_cast<int*>(
        collective_.Get(2 * ranks * (2 * sizeof(int) + step)).data());
    auto* const data = reinterpret_cast<std::byte*>(numbers + 4 * ranks);
    return {{{step, numbers, numbers + ranks, data},
             {step, numbers + 2 * ranks, numbers + 3 * ranks,
              data + step * ranks}}};
  }

  // Polls `step` until it returns true or sets `status`.
  absl::Status Await(const absl::Status& status,
                     absl::FunctionRef<bool()> step) {
    Poll([&] { return !status.ok() || aborted_ || step(); });
    return status.ok() && aborted_ ? BackendAborted() : status;
  }

  absl::Status Complete(std::string_view call, int code) {
    absl::Status status = Check(code, call);
    return Await(status, [&] { return collective_.Test(status); });
  }

  // A message travels in pieces, each with a last byte that says whether it is
  // the last piece. These move one piece, and return whether it was.

  bool Push(int tag, Outgoing& message, bool& moved, absl::Status& status) {
    Stage& stage = sending_[tag * size() + message.peer];
    if (!stage.busy() && status.ok()) {
      const Bytes piece = message.data.subspan(0, kPieceSize);
      message.data.remove_prefix(piece.size());
      const MutableBytes staged = stage.Get(piece.size() + 1);
      CopyBytes(piece, staged.data());
      staged.back() = static_cast<std::byte>(message.data.empty());
      status = Check(MPI_Isend(staged.data(), Count(staged), MPI_BYTE,
                               message.peer, tag, comm_, stage.request()),
                     "MPI_Isend");
    }
    if (!stage.Test(status)) return false;
    moved = true;
    return message.data.empty();
  }

  bool Pull(int tag, Incoming& message, bool& moved, absl::Status& status) {
    Stage& stage = receiving_[tag * size() + message.peer];
    const MutableBytes staged =
        stage.Get(std::min(message.data.size(), kPieceSize) + 1);
    if (!stage.busy() && status.ok()) {
      status = Check(MPI_Irecv(staged.data(), Count(staged), MPI_BYTE,
                               message.peer, tag, comm_, stage.request()),
                     "MPI_Irecv");
    }
    MPI_Status result;
    if (!stage.Test(status, &result)) return false;
    int count = 1;
    MPI_Get_count(&result, MPI_BYTE, &count);
    const Bytes piece = staged.first(count - 1);
    CopyBytes(piece, message.data.data());
    message.data.remove_prefix(piece.size());
    moved = true;
    return staged[piece.size()] != std::byte{0};
  }

  const Use use_;
  MPI_Comm comm_;
  std::atomic<bool> aborted_ = false;
  bool left_healthy_ = false;
  BounceBuffer bounce_buffer_;
  Bruck bruck_;
  Reducer reducer_;
  Stage collective_;
  Stage letters_;
  std::vector<Stage> sending_;    // For each channel and peer.
  std::vector<Stage> receiving_;  // Likewise.
};

// Tells apart the communicators that threads are making at one time. A group
// uses its first rank's, and ranks take turns through the tags that MPI has.
int NextTag(int rank, int size) {
  int* highest = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &found);
  static std::atomic<int64_t> turn = 0;
  // ExchangeHeaders MPI adds to the tag, so stay well below the limit.
  return static_cast<int>((turn++ * size + rank) % (*highest / 2));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, MPI_Comm parent) {
  WEFT_RETURN_IF_ERROR(Initialize());
  int parent_rank = 0;
  int parent_size = 0;
  WEFT_RETURN_IF_ERROR(
      Check(MPI_Comm_rank(parent, &parent_rank), "MPI_Comm_rank"));
  WEFT_RETURN_IF_ERROR(
      Check(MPI_Comm_size(parent, &parent_size), "MPI_Comm_size"));

  // MPI cannot be interrupted while it makes a communicator, so first see that
  // every rank has come this far.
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
  WEFT_ASSIGN_OR_RETURN(
      const auto tags,
      rendezvous.AllGather("tag",
                           absl::StrCat(NextTag(parent_rank, parent_size))));
  int tag = 0;
  if (!absl::SimpleAtoi(tags[0], &tag)) {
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
  return std::make_unique<MpiBackend>(rendezvous.rank(), rendezvous.size(),
                                      comm);
}

}  // namespace weft::mpi
