#include "weft/heter/pipeline.h"

#include <algorithm>
#include <functional>

#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/device/buffer_pool.h"

namespace weft::heter {
namespace {

// The crossings that may be queued while the caller prepares the next.
constexpr int kQueued = 2;

// Where the cross backend lets sends run ahead, the most steps that they do.
constexpr int64_t kLongestLead = 8;

// The pieces of the workspace: the results that await a gather, and a partial
// result on its way to the host.
constexpr int64_t kWaitingResults = kQueued + 2;
constexpr int64_t kWorkspacePieces = kWaitingResults + 1;

int64_t CountChunks(size_t size, size_t chunk_size) {
  return static_cast<int64_t>((size + chunk_size - 1) / chunk_size);
}

}  // namespace

DType PartialType(const Reduction& reduction) {
  // bfloat16 has the range of float32 already.
  return reduction.op == ReduceOp::kAvg && reduction.from != DType::kBFloat16
             ? AccumulatorType(reduction.from, reduction.op)
             : reduction.from;
}

struct Pipeline::Plan {
  int64_t chunks = 0;

  // Stages 1 and 2 run if there is a reduction: `in` gives the pieces, and this
  // rank's is reduced into `out(chunk, rank)`.
  const Reduction* reduction = nullptr;
  std::function<Bytes(int64_t chunk, int rank)> in;

  // Or stage 2 only delivers the pieces of this part, which owns none of them.
  int source = -1;

  // Stage 3 runs if `spreads`, and fills the pieces that this rank carries.
  bool spreads = false;
  std::function<MutableBytes(int64_t chunk, int rank)> out;

  // What the caller does for a chunk before and after it crosses, apart from
  // stage 1. Either may be empty.
  std::function<absl::Status(int64_t chunk)> before;
  std::function<absl::Status(int64_t chunk)> after;

  // Set by Run.
  int64_t lead = 0;  // The steps between sending a piece and receiving it.
  MutableBytes partials;
  MutableBytes crossings;  // With a device.

  bool Has(int64_t chunk) const { return chunk >= 0 && chunk < chunks; }

  // The steps from a chunk's first crossing to stage 3, and to its last.
  int64_t spread_delay() const {
    return reduction || source >= 0 ? lead + 1 : 0;
  }
  int64_t delay() const { return spreads ? spread_delay() + lead : lead; }

  // How many chunks can be between their first stage and their last.
  int64_t in_flight() const { return std::min(chunks, kQueued + delay() + 2); }
};

Pipeline::Pipeline(const Topology& topology, Collectives& inner, Backend& cross,
                   LinkWorker& link_worker, Device* device)
    : topology_(topology),
      inner_(inner),
      cross_(cross),
      link_worker_(link_worker),
      device_(device),
      rank_(cross.rank()),
      local_rank_(topology.local_rank(rank_)),
      local_size_(
          static_cast<int>(topology.ranks(topology.part_of(rank_)).size())),
      part_(topology.part_of(rank_)),
      waves_(topology.Waves(part_)),
      inner_in_(local_size_),
      inner_out_(local_size_),
      inputs_(topology.parts()) {}

size_t Pipeline::PieceSize(const Reduction* reduction) const {
  constexpr size_t kPage = 4096;
  const size_t size = std::clamp<size_t>(
      (8 << 20) / topology_.size() / kPage * kPage, 4 * kPage, 512 << 10);
  if (reduction == nullptr) return size;
  return size / (SizeOf(PartialType(*reduction)) / SizeOf(reduction->from));
}

size_t Pipeline::ChunkSize(int part, const Reduction* reduction) const {
  if (part >= 0) return PieceSize(reduction) * topology_.ranks(part).size();
  size_t smallest = topology_.size();
  for (int each = 0; each < topology_.parts(); ++each) {
    smallest = std::min(smallest, topology_.ranks(each).size());
  }
  return PieceSize(reduction) * smallest * topology_.parts();
}

// Parts own equal shares whatever their sizes, which loads their links equally.
template <typename T>
absl::Span<T> Pipeline::Owned(absl::Span<T> chunk, int part, int rank) const {
  const int home = topology_.part_of(rank);
  if (part >= 0 && part != home) return {};
  return Share(part >= 0 ? chunk : Share(chunk, home, topology_.parts()),
               topology_.local_rank(rank), topology_.ranks(home).size());
}

absl::Status Pipeline::Run(Plan& plan) {
  if (plan.chunks == 0) return absl::OkStatus();
  // A step sends a peer at most two pieces. All links between parts are alike.
  const int outsider = topology_.ranks((part_ + 1) % topology_.parts())[0];
  const auto window = static_cast<int64_t>(cross_.send_window(outsider) /
                                           (2 * PieceSize(nullptr)));
  plan.lead = std::max<int64_t>(
      0, std::min({window - 1, kLongestLead, plan.chunks - 1}));
  WEFT_RETURN_IF_ERROR(Reserve(plan));

  // With one chunk there is nothing to overlap, and the caller crosses itself.
  const int queued = plan.chunks > 1 ? kQueued : 0;
  const int64_t steps = plan.chunks + plan.delay();
  const auto before = [&](int64_t chunk) -> absl::Status {
    if (plan.before) WEFT_RETURN_IF_ERROR(plan.before(chunk));
    if (plan.reduction) return ReduceInside(plan, chunk);
    return device_ != nullptr ? Load(plan, chunk) : absl::OkStatus();
  };
  const auto cross = [&](int64_t step) {
    return link_worker_.Record(LinkWorker::kAcross, "cross", step,
                               [&] { return Cross(plan, step); });
  };
  const auto after = [&](int64_t chunk) -> absl::Status {
    if (device_ != nullptr) WEFT_RETURN_IF_ERROR(Store(plan, chunk));
    return plan.after ? plan.after(chunk) : absl::OkStatus();
  };
  const auto run_step = [&](int64_t step) -> absl::Status {
    const int64_t past_end = std::max<int64_t>(step - steps, 0);
    WEFT_RETURN_IF_ERROR(
        link_worker_.AwaitAllBut(queued - static_cast<int>(past_end)));
    if (plan.Has(step)) {
      WEFT_RETURN_IF_ERROR(link_worker_.Record(
          LinkWorker::kInside, plan.reduction ? "reduce" : "prepare", step,
          [&] { return before(step); }));
    }
    if (step < steps && queued == 0) WEFT_RETURN_IF_ERROR(cross(step));
    if (step < steps && queued > 0) {
      link_worker_.Post([&cross, step] { return cross(step); });
    }
    const int64_t crossed = step - queued - 1 - plan.delay();
    if (!plan.Has(crossed)) return absl::OkStatus();
    return link_worker_.Record(LinkWorker::kInside, "spread", crossed,
                               [&] { return after(crossed); });
  };
  absl::Status status;
  for (int64_t step = 0; status.ok() && step <= steps + queued; ++step) {
    status = CatchOutOfMemory([&] { return run_step(step); });
  }
  status = link_worker_.Join(status);
  staging_ = {};
  for (Scratch* scratch : {&partials_, &widened_, &workspace_, &arrivals_}) {
    scratch->Release();
  }
  return status;
}

absl::Status Pipeline::Reserve(Plan& plan) {
  const size_t chunk = PieceSize(nullptr) * waves_.size();
  const size_t partials =
      plan.reduction ? chunk * (kQueued + plan.lead + 1) : 0;
  if (device_ == nullptr) {
    plan.partials = partials_.Get(partials);
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(
      staging_,
      StagingBuffer::Take(*device_, partials + chunk * plan.in_flight()));
  const MutableBytes pinned = staging_.bytes();
  plan.partials = pinned.first(partials);
  plan.crossings = pinned.subspan(partials);
  return absl::OkStatus();
}

absl::StatusOr<MutableBytes> Pipeline::Workspace() {
  const size_t size = PieceSize(nullptr) * kWorkspacePieces;
  if (device_ == nullptr) return workspace_.Get(size);
  if (device_workspace_ == nullptr) {
    WEFT_ASSIGN_OR_RETURN(
        device_workspace_,
        BufferPool::Of(*device_)->Take(BufferPool::Memory::kDevice, size));
  }
  return MutableBytes(static_cast<std::byte*>(device_workspace_.get()), size);
}

MutableBytes Pipeline::Crossing(const Plan& plan, int64_t chunk,
                                size_t wave) const {
  const MutableBytes piece = plan.out(chunk, waves_[wave][local_rank_]);
  if (device_ == nullptr) return piece;
  const size_t slot = chunk % plan.in_flight() * waves_.size() + wave;
  return plan.crossings.subspan(slot * PieceSize(nullptr), piece.size());
}

// A rank starts with its own piece, or in a source with those that it carries.
absl::Status Pipeline::Load(const Plan& plan, int64_t chunk) {
  for (size_t wave = 0; wave < waves_.size(); ++wave) {
    const int owner = waves_[wave][local_rank_];
    const bool here = plan.source < 0 ? wave == 0 : plan.source == part_;
    if (owner < 0 || !here) continue;
    staging_.Copy(plan.out(chunk, owner), Crossing(plan, chunk, wave).data());
  }
  return staging_.Finish();
}

absl::Status Pipeline::Store(const Plan& plan, int64_t chunk) {
  if (plan.source == part_) return absl::OkStatus();
  for (size_t wave = 0; wave < waves_.size(); ++wave) {
    const int owner = waves_[wave][local_rank_];
    const bool arrived =
        wave == 0 ? plan.reduction || plan.source >= 0 : plan.spreads;
    if (owner < 0 || !arrived) continue;
    staging_.Copy(Crossing(plan, chunk, wave), plan.out(chunk, owner).data());
  }
  return staging_.Finish();
}

MutableBytes Pipeline::Partial(const Plan& plan, int64_t chunk, size_t wave,
                               int rank) const {
  // This rank's own partial result waits `lead` steps for the others'.
  const size_t slot = chunk % (kQueued + plan.lead + 1) * waves_.size() + wave;
  const size_t count =
      plan.in(chunk, rank).size() / SizeOf(plan.reduction->from);
  return plan.partials.subspan(slot * PieceSize(nullptr),
                               count * SizeOf(PartialType(*plan.reduction)));
}

absl::Status Pipeline::ReduceInside(const Plan& plan, int64_t chunk) {
  const ReduceOp op = plan.reduction->op;
  const DType narrow = plan.reduction->from;
  const DType wide = PartialType(*plan.reduction);
  const size_t room = PieceSize(nullptr);
  for (size_t wave = 0; wave < waves_.size(); ++wave) {
    for (int local = 0; local < local_size_; ++local) {
      const int owner = waves_[wave][local];
      Bytes& piece = inner_in_[local];
      piece = owner < 0 ? Bytes() : plan.in(chunk, owner);
      if (wide == narrow) continue;
      const size_t count = piece.size() / SizeOf(narrow);
      std::byte* const to = &widened_.Get(room * local_size_)[room * local];
      Reduce({op, narrow, wide}, {piece.data()}, to, count);
      piece = Bytes(to, count * SizeOf(wide));
    }
    const int owner = waves_[wave][local_rank_];
    const MutableBytes partial =
        owner < 0 ? MutableBytes() : Partial(plan, chunk, wave, owner);
    MutableBytes result = partial;
    if (device_ != nullptr) {
      WEFT_ASSIGN_OR_RETURN(result, Workspace());
      result = result.subspan(room * kWaitingResults, partial.size());
    }
    WEFT_RETURN_IF_ERROR(
        inner_.ReduceScatter(inner_in_, result, {op, wide, wide}));
    if (device_ == nullptr) continue;
    staging_.Copy(result, partial.data());
    WEFT_RETURN_IF_ERROR(staging_.Finish());
  }
  return absl::OkStatus();
}

// Every receive comes `lead` steps after its send, and in the same order.
absl::Status Pipeline::Cross(const Plan& plan, int64_t step) {
  const auto for_each_carried = [&](auto visit) {
    for (size_t wave = 1; wave < waves_.size(); ++wave) {
      const int owner = waves_[wave][local_rank_];
      if (owner >= 0) visit(wave, owner);
    }
  };
  const auto for_each_deputy = [&](auto visit) {
    for (int part = 0; part < topology_.parts(); ++part) {
      if (part != part_) visit(part, topology_.Deputy(rank_, part));
    }
  };
  sends_.clear();
  receives_.clear();

  const int64_t arriving = step - plan.lead;
  if (plan.reduction && plan.Has(step)) {
    for_each_carried([&](size_t wave, int owner) {
      sends_.push_back({owner, Partial(plan, step, wave, owner)});
    });
  }
  if (plan.reduction && plan.Has(arriving)) {
    const Bytes own = Partial(plan, arriving, 0, rank_);
    const MutableBytes rooms = arrivals_.Get(own.size() * topology_.parts());
    inputs_[part_] = own.data();
    for_each_deputy([&](int part, int deputy) {
      receives_.push_back(
          {deputy, rooms.subspan(own.size() * part, own.size())});
      inputs_[part] = receives_.back().data.data();
    });
  }
  if (plan.source == part_ && plan.Has(step)) {
    for_each_carried([&](size_t wave, int owner) {
      sends_.push_back({owner, Crossing(plan, step, wave)});
    });
  } else if (plan.source >= 0 && plan.source != part_ && plan.Has(arriving)) {
    receives_.push_back(
        {topology_.Deputy(rank_, plan.source), Crossing(plan, arriving, 0)});
  }
  const bool spreads = plan.spreads && plan.source != part_;
  if (const int64_t chunk = step - plan.spread_delay();
      spreads && plan.Has(chunk)) {
    for_each_deputy([&](int part, int deputy) {
      if (part != plan.source)
        sends_.push_back({deputy, Crossing(plan, chunk, 0)});
    });
  }
  if (const int64_t chunk = step - plan.delay(); spreads && plan.Has(chunk)) {
    for_each_carried([&](size_t wave, int owner) {
      receives_.push_back({owner, Crossing(plan, chunk, wave)});
    });
  }
  WEFT_RETURN_IF_ERROR(cross_.Transfer(sends_, receives_));

  if (plan.reduction && plan.Has(arriving)) {
    Reduction last = *plan.reduction;
    last.from = PartialType(last);
    const MutableBytes result = Crossing(plan, arriving, 0);
    Reduce(last, inputs_, result.data(), result.size() / SizeOf(last.to));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::SpreadInside(const Plan& plan, int64_t chunk) {
  for (size_t wave = 0; wave < waves_.size(); ++wave) {
    for (int local = 0; local < local_size_; ++local) {
      const int owner = waves_[wave][local];
      inner_out_[local] = owner < 0 ? MutableBytes() : plan.out(chunk, owner);
    }
    if (Longest(inner_out_) == 0) continue;
    WEFT_RETURN_IF_ERROR(inner_.AllGather(inner_out_[local_rank_], inner_out_));
  }
  return absl::OkStatus();
}

// The other parts own the data between them and pass it to each other, so that
// no part sends it more than once.
absl::Status Pipeline::Broadcast(MutableBytes data, int root) {
  const int home = topology_.part_of(root);
  const int others = topology_.parts() - 1;
  size_t smallest = topology_.size();
  for (int part = 0; part < topology_.parts(); ++part) {
    if (part != home)
      smallest = std::min(smallest, topology_.ranks(part).size());
  }
  const size_t size = PieceSize(nullptr) * smallest * std::max(others, 1);
  Plan plan = {.chunks = CountChunks(data.size(), size),
               .source = home,
               .spreads = true};
  plan.out = [&](int64_t chunk, int rank) {
    const int part = topology_.part_of(rank);
    if (part == home) return MutableBytes();
    return Owned(Share(data.subspan(chunk * size, size),
                       part - (part > home ? 1 : 0), others),
                 part, rank);
  };
  if (part_ == home) {
    plan.before = [&](int64_t chunk) {
      return inner_.Broadcast(data.subspan(chunk * size, size),
                              topology_.local_rank(root));
    };
  } else {
    plan.after = [&](int64_t chunk) { return SpreadInside(plan, chunk); };
  }
  return Run(plan);
}

absl::Status Pipeline::AllGather(Bytes in, absl::Span<const MutableBytes> out) {
  const size_t size = PieceSize(nullptr);
  Plan plan = {.chunks = CountChunks(Longest(out), size), .spreads = true};
  plan.out = [&](int64_t chunk, int rank) {
    return Window(out[rank], chunk * size, size);
  };
  plan.before = [&](int64_t chunk) {
    return inner_.Copy(Window(in, chunk * size, size),
                       plan.out(chunk, rank_).data());
  };
  plan.after = [&](int64_t chunk) { return SpreadInside(plan, chunk); };
  return Run(plan);
}

absl::Status Pipeline::ReduceScatter(absl::Span<const Bytes> in,
                                     MutableBytes out,
                                     const Reduction& reduction) {
  const size_t size = PieceSize(&reduction);
  Plan plan = {.chunks = CountChunks(Longest(in), size),
               .reduction = &reduction};
  plan.in = [&](int64_t chunk, int rank) {
    return Window(in[rank], chunk * size, size);
  };
  plan.out = [&](int64_t chunk, int /*rank*/) {
    return Window(out, chunk * size, size);
  };
  return Run(plan);
}

absl::Status Pipeline::ReduceTo(int root, Bytes in, MutableBytes out,
                                const Reduction& reduction) {
  const bool to_all = root == Backend::kEveryRank;
  const int home = to_all ? -1 : topology_.part_of(root);
  const size_t size = ChunkSize(home, &reduction);
  Plan plan = {.chunks = CountChunks(in.size(), size),
               .reduction = &reduction,
               .spreads = to_all};
  plan.in = [&](int64_t chunk, int rank) {
    return Owned(in.subspan(chunk * size, size), home, rank);
  };
  const auto in_output = [&](int64_t chunk, int rank) {
    return Owned(Window(out, chunk * size, size), home, rank);
  };
  if (to_all) {
    plan.out = in_output;
    plan.after = [&](int64_t chunk) { return SpreadInside(plan, chunk); };
    return Run(plan);
  }

  // The root's part owns everything, and gathers it on the root. Its other
  // ranks have no output, so their results wait in a ring.
  const size_t room = PieceSize(nullptr);
  WEFT_ASSIGN_OR_RETURN(const MutableBytes ring, Workspace());
  plan.out = [&](int64_t chunk, int rank) {
    if (rank == root) return in_output(chunk, rank);
    return ring.subspan(chunk % kWaitingResults * room,
                        plan.in(chunk, rank).size());
  };
  if (part_ == home) {
    plan.after = [&](int64_t chunk) {
      for (int local = 0; local < local_size_; ++local) {
        const int rank = waves_[0][local];
        inner_in_[local] = rank == root ? plan.out(chunk, rank_) : Bytes();
        inner_out_[local] = in_output(chunk, rank);
      }
      return inner_.AllToAll(inner_in_, inner_out_,
                             plan.in(chunk, waves_[0][0]).size());
    };
  }
  return Run(plan);
}

}  // namespace weft::heter
