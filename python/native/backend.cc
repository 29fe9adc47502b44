#include "weft/python/native/backend.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/timeout.h"
#include "weft/base/variable.h"
#include "weft/python/native/errors.h"

namespace weft::python {
namespace {

using c10d::OpType;
using std::chrono::milliseconds;
using WorkPtr = Backend::WorkPtr;
using Counts = std::vector<int64_t>;

// What Backend::Run reads of a struct of options, for calls that have none.
struct MessageCall {
  milliseconds timeout = c10d::kUnsetTimeout;
  bool asyncOp = true;
};

template <typename T>
const T& One(const std::vector<T>& list) {
  if (list.size() == 1) return list.front();
  throw std::invalid_argument(absl::StrCat(
      "a call takes one tensor or list from each rank, not ", list.size()));
}

Backend::Tensors Flatten(const Backend::Lists& lists) {
  Backend::Tensors all;
  for (const auto& list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

Reduction ReductionOf(const c10d::ReduceOp& given) {
  using Theirs = c10d::ReduceOp;
  constexpr std::pair<Theirs::RedOpType, ReduceOp> kOps[] = {
      {Theirs::SUM, ReduceOp::kSum},         {Theirs::AVG, ReduceOp::kAvg},
      {Theirs::PRODUCT, ReduceOp::kProduct}, {Theirs::MIN, ReduceOp::kMin},
      {Theirs::MAX, ReduceOp::kMax},         {Theirs::BAND, ReduceOp::kBitAnd},
      {Theirs::BOR, ReduceOp::kBitOr},       {Theirs::BXOR, ReduceOp::kBitXor},
  };
  for (const auto& [theirs, ours] : kOps) {
    if (given.op_ == theirs) return {ours};
  }
  if (given.op_ != Theirs::PREMUL_SUM || !given.supplement_) {
    throw std::invalid_argument("the operator is unknown, or lacks its factor");
  }
  const auto& premul =
      static_cast<const c10d::NCCLPreMulSumSupplement&>(*given.supplement_);
  return {ReduceOp::kSum,
          premul.tensor_factor.defined()
              ? premul.tensor_factor.detach().reshape({})
              : at::scalar_tensor(premul.double_factor, at::kDouble)};
}

// Even pieces have a quicker form. Every rank knows the counts, and so chooses
// alike.
bool AreEven(const Counts& counts, int size) {
  return std::ssize(counts) == size &&
         std::ranges::count(counts, counts.front()) == size;
}

// The elements of `buffer` for each rank, given the rows of `tensor`, if any.
Counts Split(const at::Tensor& tensor, const Tensor& buffer, const Counts& rows,
             int size) {
  const int64_t total = tensor.dim() == 0 ? 1 : tensor.size(0);
  Counts counts = rows.empty() ? Counts(size, total / size) : rows;
  const auto fits = [&](int64_t count) { return count >= 0 && count <= total; };
  if (std::ssize(counts) != size || !std::ranges::all_of(counts, fits) ||
      std::reduce(counts.begin(), counts.end()) != total) {
    throw std::invalid_argument(absl::StrCat(
        total, " rows cannot be split ",
        rows.empty() ? "evenly"
                     : absl::StrCat("as [", absl::StrJoin(rows, ", "), "]"),
        " among ", size, " ranks"));
  }
  for (int64_t& count : counts) {
    count *= buffer.numel() / std::max<int64_t>(total, 1);
  }
  return counts;
}

void CheckPairs(const Backend::Tensors& outputs,
                const Backend::Tensors& inputs) {
  if (outputs.size() == inputs.size()) return;
  throw std::invalid_argument(absl::StrCat(
      "there are ", inputs.size(), " inputs but ", outputs.size(), " outputs"));
}

}  // namespace

absl::Duration GroupTimeout(milliseconds given) {
  if (given != kBackendDefaultTimeout || GetVariable("WEFT_TIMEOUT").empty()) {
    return absl::FromChrono(given);
  }
  return Check(TimeoutFromEnvironment());
}

Backend::Backend(std::shared_ptr<Group> group)
    : c10d::Backend(group->Open()->rank(), group->Open()->size()),
      group_(std::move(group)) {
  init();
}

template <typename Given, typename Prepare>
WorkPtr Backend::Run(Operation operation, const Given& options,
                     Prepare prepare) {
  const bool is_message = c10d::isP2POp(operation.type);
  if (!is_message) ++collectives_;
  Buffers buffers;
  const auto launch =
      group_->OrRefuse([&] { return prepare(buffers); }, is_message);
  if (!options.asyncOp && buffers.stream() == nullptr) {
    return Call::RunBlocking(*group_, rank_, std::move(operation), buffers,
                             options.timeout, gpu_queue_, launch);
  }
  const auto call = c10::make_intrusive<Call>(
      group_, rank_, std::move(operation), std::move(buffers));
  call->Start(options.asyncOp, options.timeout, gpu_queue_, launch);
  const MutexLock lock(mutex_);
  if (coalesced_) coalesced_->push_back(call);
  return call;
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  return Run({OpType::BARRIER, "weft:barrier"}, options, [](Buffers&) {
    return [](auto& group, auto& call) { return group.Barrier(call); };
  });
}

// Any of Weft's calls names all of the ranks that it missed.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options,
                               bool /*wait_all_ranks*/) {
  if (options.timeout == milliseconds(0)) {
    group_->Refuse(absl::InvalidArgumentError(
        "monitored_barrier timed out: its timeout is zero"));
  }
  c10d::BarrierOptions blocking = options;
  blocking.asyncOp = false;
  // PyTorch passes its own default where the script gave no timeout.
  if (options.timeout == kBackendDefaultTimeout) {
    blocking.timeout = c10d::kUnsetTimeout;
  }
  barrier(blocking);
}

WorkPtr Backend::broadcast(Tensors& tensors,
                           const c10d::BroadcastOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const int root = options.rootRank;
    const Tensor data = root == rank_ ? buffers.Read(One(tensors))
                                      : buffers.Update(One(tensors));
    return [=](auto& group, auto& call) {
      return group.Broadcast(data, root, call);
    };
  };
  return Run({OpType::BROADCAST, "weft:broadcast", tensors, tensors}, options,
             prepare);
}

WorkPtr Backend::allreduce(Tensors& tensors,
                           const c10d::AllreduceOptions& options) {
  if (tensors.size() == 1 && tensors[0].is_sparse()) {
    return SumSparse(tensors, options);
  }
  const auto prepare = [&](Buffers& buffers) {
    const Reduction how = ReductionOf(options.reduceOp);
    const Tensor data = buffers.Update(One(tensors), &how);
    return [data, op = how.op](auto& group, auto& call) {
      return group.AllReduce(data, data, op, call);
    };
  };
  return Run({OpType::ALLREDUCE, "weft:all_reduce", tensors, tensors}, options,
             prepare);
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors,
                                  const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(
    Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const Reduction how = ReductionOf(options.reduceOp);
    return [data = buffers.UpdateAll(tensors, how), op = how.op](auto& group,
                                                                 auto& call) {
      return group.AllReduceList(data, data, op, call);
    };
  };
  return Run({OpType::ALLREDUCE_COALESCED, "weft:all_reduce", tensors, tensors},
             options, prepare);
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const int root = options.rootRank;
    const Reduction how = ReductionOf(options.reduceOp);
    const Tensor data = root == rank_ ? buffers.Update(One(tensors), &how)
                                      : buffers.Read(One(tensors), &how);
    return [data, root, op = how.op](auto& group, auto& call) {
      return group.Reduce(data, data, op, root, call);
    };
  };
  return Run({OpType::REDUCE, "weft:reduce", tensors, tensors}, options,
             prepare);
}

WorkPtr Backend::allgather(Lists& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    return [in = buffers.Read(One(inputs)),
            out = buffers.WritePieces(One(outputs))](auto& group, auto& call) {
      return AreEven(out.counts, group.size())
                 ? group.AllGather(in, out.joined, call)
                 : group.AllGatherV(in, out.joined, out.counts, call);
    };
  };
  return Run({OpType::ALLGATHER, "weft:all_gather", inputs, Flatten(outputs)},
             options, prepare);
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const Tensor out = buffers.Write(output);
    const Tensor in = buffers.ReadApart(input, out, rank_);
    return
        [=](auto& group, auto& call) { return group.AllGather(in, out, call); };
  };
  return Run({OpType::_ALLGATHER_BASE, "weft:all_gather", input, {output}},
             options, prepare);
}

WorkPtr Backend::allgather_coalesced(Lists& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    for (const Tensors& from_rank : outputs) CheckPairs(from_rank, inputs);
    std::vector<Tensor> in, out;
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensors pieces;
      for (const Tensors& from_rank : outputs) pieces.push_back(from_rank[i]);
      const Pieces gathered = buffers.WritePieces(pieces);
      if (!AreEven(gathered.counts, size_)) {
        throw std::invalid_argument(
            "each input needs an output of its size for each rank");
      }
      in.push_back(buffers.Read(inputs[i]));
      out.push_back(gathered.joined);
    }
    return [=](auto& group, auto& call) {
      return group.AllGatherList(in, out, call);
    };
  };
  return Run({OpType::ALLGATHER_COALESCED, "weft:all_gather", inputs,
              Flatten(outputs)},
             options, prepare);
}

WorkPtr Backend::allgather_into_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    CheckPairs(outputs, inputs);
    std::vector<Tensor> in, out;
    for (size_t i = 0; i < inputs.size(); ++i) {
      out.push_back(buffers.Write(outputs[i]));
      in.push_back(buffers.ReadApart(inputs[i], out[i], rank_));
    }
    return [=](auto& group, auto& call) {
      return group.AllGatherList(in, out, call);
    };
  };
  return Run({OpType::COALESCED, "weft:all_gather", inputs, outputs}, options,
             prepare);
}

WorkPtr Backend::gather(Lists& outputs, Tensors& inputs,
                        const c10d::GatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const int root = options.rootRank;
    return [root, in = buffers.Read(One(inputs)),
            out = root == rank_ ? buffers.WritePieces(One(outputs)) : Pieces()](
               auto& group, auto& call) {
      return group.GatherV(in, out.joined, out.counts, root, call);
    };
  };
  return Run({OpType::GATHER, "weft:gather", inputs, Flatten(outputs)}, options,
             prepare);
}

WorkPtr Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                    const c10d::GatherOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const int root = options.rootRank;
    const Tensor out = root == rank_ ? buffers.Write(output) : Tensor();
    const Tensor in = buffers.ReadApart(input, out, rank_);
    return [=](auto& group, auto& call) {
      return group.Gather(in, out, root, call);
    };
  };
  return Run({OpType::GATHER, "weft:gather", input, {output}}, options,
             prepare);
}

WorkPtr Backend::scatter(Tensors& outputs, Lists& inputs,
                         const c10d::ScatterOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const int root = options.rootRank;
    return
        [root, in = root == rank_ ? buffers.ReadPieces(One(inputs)) : Pieces(),
         out = buffers.Write(One(outputs))](auto& group, auto& call) {
          return group.ScatterV(in.joined, in.counts, out, root, call);
        };
  };
  return Run({OpType::SCATTER, "weft:scatter", Flatten(inputs), outputs},
             options, prepare);
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, Lists& inputs,
                                const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const Reduction how = ReductionOf(options.reduceOp);
    return [op = how.op, in = buffers.ReadPieces(One(inputs), &how),
            out = buffers.Write(One(outputs))](auto& group, auto& call) {
      return AreEven(in.counts, group.size())
                 ? group.ReduceScatter(in.joined, out, op, call)
                 : group.ReduceScatterV(in.joined, in.counts, out, op, call);
    };
  };
  return Run(
      {OpType::REDUCE_SCATTER, "weft:reduce_scatter", Flatten(inputs), outputs},
      options, prepare);
}

WorkPtr Backend::_reduce_scatter_base(
    at::Tensor& output, at::Tensor& input,
    const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const Reduction how = ReductionOf(options.reduceOp);
    const Tensor out = buffers.Write(output);
    const Tensor in = buffers.ReadApart(input, out, rank_, &how);
    return [in, out, op = how.op](auto& group, auto& call) {
      return group.ReduceScatter(in, out, op, call);
    };
  };
  return Run(
      {OpType::_REDUCE_SCATTER_BASE, "weft:reduce_scatter", input, {output}},
      options, prepare);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs,
    const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    CheckPairs(outputs, inputs);
    const Reduction how = ReductionOf(options.reduceOp);
    std::vector<Tensor> in, out;
    for (size_t i = 0; i < inputs.size(); ++i) {
      out.push_back(buffers.Write(outputs[i]));
      in.push_back(buffers.ReadApart(inputs[i], out[i], rank_, &how));
    }
    return [in, out, op = how.op](auto& group, auto& call) {
      return group.ReduceScatterList(in, out, op, call);
    };
  };
  return Run({OpType::COALESCED, "weft:reduce_scatter", inputs, outputs},
             options, prepare);
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs,
                          const c10d::AllToAllOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    return [in = buffers.ReadPieces(inputs),
            out = buffers.WritePieces(outputs)](auto& group, auto& call) {
      return group.AllToAllV(in.joined, in.counts, out.joined, out.counts,
                             call);
    };
  };
  return Run({OpType::ALLTOALL, "weft:all_to_all", inputs, outputs}, options,
             prepare);
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               Counts& output_rows, Counts& input_rows,
                               const c10d::AllToAllOptions& options) {
  const auto prepare = [&](Buffers& buffers) {
    const Tensor out = buffers.Write(output);
    const Tensor in = buffers.ReadApart(input, out, std::nullopt);
    return [in, out, sent = Split(input, in, input_rows, size_),
            received = Split(output, out, output_rows, size_)](auto& group,
                                                               auto& call) {
      return group.AllToAllV(in, sent, out, received, call);
    };
  };
  return Run({OpType::ALLTOALL_BASE, "weft:all_to_all", input, {output}},
             options, prepare);
}

WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
  const auto prepare = [&](Buffers& buffers) {
    return [message = Message{buffers.Read(One(tensors)), peer, tag}](
               auto& group, auto& call) {
      return group.SendRecv({message}, {}, call);
    };
  };
  return Run({OpType::SEND, "weft:send", tensors, tensors}, MessageCall(),
             prepare);
}

WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
  const auto prepare = [&](Buffers& buffers) {
    return [message = Message{buffers.Write(One(tensors)), peer, tag}](
               auto& group, auto& call) {
      return group.SendRecv({}, {message}, call);
    };
  };
  return Run({peer == kAnySource ? OpType::RECVANYSOURCE : OpType::RECV,
              "weft:recv", tensors, tensors},
             MessageCall(), prepare);
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return recv(tensors, kAnySource, tag);
}

WorkPtr Backend::SumSparse(Tensors& tensors,
                           const c10d::AllreduceOptions& options) {
  if (options.reduceOp.op_ != c10d::ReduceOp::SUM) {
    group_->Refuse(
        absl::InvalidArgumentError("sparse tensors can only be summed"));
  }
  const at::NoGradGuard no_grad;
  const at::Tensor mine = tensors[0].coalesce();
  c10d::AllgatherOptions blocking;
  blocking.timeout = options.timeout;
  blocking.asyncOp = false;

  Counts layout = {mine._nnz(), mine.sparse_dim()};
  layout.insert(layout.end(), mine.sizes().begin(), mine.sizes().end());
  at::Tensor own_layout = at::tensor(layout);
  at::Tensor layouts = own_layout.new_empty({size_, own_layout.numel()});
  _allgather_base(layouts, own_layout, blocking);
  Counts rows;
  for (int rank = 0; rank < size_; ++rank) {
    const absl::Span theirs(layouts[rank].const_data_ptr<int64_t>(),
                            layout.size());
    if (theirs.subspan(1) != absl::MakeConstSpan(layout).subspan(1)) {
      Raise(absl::InvalidArgumentError(absl::StrCat(
          "the ranks' sparse tensors differ in layout: rank ", rank,
          " has the shape [", absl::StrJoin(theirs.subspan(2), ", "), "] with ",
          theirs[1], " sparse dimensions")));
    }
    rows.push_back(theirs[0]);
  }

  const auto gather_rows = [&](const at::Tensor& own) {
    Counts shape = own.sizes().vec();
    shape[0] = std::reduce(rows.begin(), rows.end());
    const at::Tensor all = own.new_empty(shape);
    Lists outputs = {all.split_with_sizes(rows)};
    Tensors inputs = {own};
    allgather(outputs, inputs, blocking);
    return all;
  };
  const at::Tensor indices = gather_rows(mine._indices().t()).t();
  const at::Tensor values = gather_rows(mine._values());
  tensors[0].copy_(at::_sparse_coo_tensor_unsafe(indices, values, mine.sizes(),
                                                 mine.options())
                       .coalesce());
  // Its Work has the sum as its result, and is done.
  return Run(
      {OpType::_ALLREDUCE_SPARSE, "weft:all_reduce", {}, tensors}, blocking,
      [](Buffers&) { return [](auto&, auto&) { return weft::Work(); }; });
}

void Backend::startCoalescing() {
  const MutexLock lock(mutex_);
  if (!coalesced_) coalesced_.emplace();
}

WorkPtr Backend::endCoalescing() {
  const MutexLock lock(mutex_);
  return Coalesce(std::exchange(coalesced_, std::nullopt)
                      .value_or(std::vector<Call::Ptr>()));
}

c10::intrusive_ptr<c10d::Backend> Backend::split(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<c10d::Backend::Options>& options) {
  if (std::ranges::count(ranks, rank_) == 0) return nullptr;
  MutexLock lock(mutex_);
  if (split_ && split_store_ == store) return split_->lock();
  lock.Unlock();
  c10::intrusive_ptr<c10d::Backend> made =
      c10::make_intrusive<Backend>(group_->Subgroup(
          options->group_name, ranks, GroupTimeout(options->timeout)));
  lock.Lock();
  const auto previous = std::exchange(split_store_, store);
  split_.emplace(made);
  lock.Unlock();
  return made;
}

// A new one each time, since PyTorch changes it to make a split's.
c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(
      absl::ToChronoMilliseconds(group_->timeout()));
  options->group_name = getGroupUid();
  return options;
}

void Backend::setTimeout(milliseconds timeout) {
  if (timeout.count() <= 0) {
    Raise(absl::InvalidArgumentError("the timeout must be above zero"));
  }
  group_->set_timeout(absl::FromChrono(timeout));
}

c10d::ErrorType Backend::getError() {
  const absl::Status status = group_->Open()->status();
  if (status.ok()) return c10d::ErrorType::SUCCESS;
  return absl::IsDeadlineExceeded(status) ? c10d::ErrorType::TIMEOUT
                                          : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
  group_->Abort("ProcessGroup.abort() was called");
  shutdown();
}

}  // namespace weft::python
