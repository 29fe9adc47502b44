#include "weft/tools/bench/trial.h"

#include "absl/functional/function_ref.h"
#include "weft/tensor/copy.h"

namespace weft::bench {
namespace {

std::byte* Bytes(const Tensor& tensor) {
  return static_cast<std::byte*>(tensor.data());
}

// The tensor if it is on the host, and otherwise room for a copy of it there.
absl::StatusOr<Tensor> OnHost(const Tensor& tensor) {
  return tensor.on_host() ? tensor
                          : Tensor::Empty(tensor.dtype(), tensor.shape());
}

absl::Status Fill(const Tensor& tensor,
                  absl::FunctionRef<void(std::byte*)> write) {
  WEFT_ASSIGN_OR_RETURN(const Tensor host, OnHost(tensor));
  write(Bytes(host));
  return Copy(host, tensor);
}

int InputsPerOutput(const Collective& collective) {
  return collective.form == Form::kFolded ? kFoldedInputs : 1;
}

}  // namespace

absl::StatusOr<Trial> Trial::Create(const Case& c, int rank, bool in_place,
                                    Device& device) {
  Trial trial(c, rank);
  const Layout& layout = trial.layout_;
  const auto allocate = [&](int64_t size) {
    return Tensor::Empty(c.dtype, {size}, device);
  };
  for (int i = 0; i < c.tensors(); ++i) {
    Tensor& in = trial.in_.emplace_back();
    Tensor& out = trial.out_.emplace_back();
    if (in_place) {
      WEFT_ASSIGN_OR_RETURN(const Tensor both, allocate(c.elements));
      WEFT_ASSIGN_OR_RETURN(in, both.Slice(layout.in_offset, layout.in_size));
      WEFT_ASSIGN_OR_RETURN(out,
                            both.Slice(layout.out_offset, layout.out_size));
    } else {
      WEFT_ASSIGN_OR_RETURN(in, allocate(layout.in_size));
      WEFT_ASSIGN_OR_RETURN(out, allocate(layout.out_size));
    }
  }
  for (int i = 1; i < InputsPerOutput(c.collective); ++i) {
    WEFT_ASSIGN_OR_RETURN(trial.in_.emplace_back(), allocate(layout.in_size));
  }
  return trial;
}

Trial Trial::Borrow(const Case& c, int rank, std::byte* in, std::byte* out) {
  Trial trial(c, rank);
  const Layout& layout = trial.layout_;
  if (in == out) {
    in += layout.in_offset * SizeOf(c.dtype);
    out += layout.out_offset * SizeOf(c.dtype);
  }
  trial.in_ = {Tensor::Borrow(in, c.dtype, layout.in_size)};
  trial.out_ = {Tensor::Borrow(out, c.dtype, layout.out_size)};
  return trial;
}

// The inputs, the output, and a copy on the host of one that is on a device.
int Trial::Footprint(const Collective& collective) {
  return InputsPerOutput(collective) + 2;
}

Pattern Trial::PatternOf(int tensor) const {
  return {case_.dtype, case_.op,
          case_.ranks * InputsPerOutput(case_.collective),
          seed_ * kListLength + tensor};
}

absl::Status Trial::Prepare(uint64_t seed) {
  seed_ = seed;
  const int inputs = InputsPerOutput(case_.collective);
  for (int i = 0; i < case_.tensors(); ++i) {
    const Pattern pattern = PatternOf(i);
    WEFT_RETURN_IF_ERROR(Fill(out_[i], [&](std::byte* out) {
      for (const Layout::Run& run : layout_.runs) {
        pattern.Poison(run.source, run.first, run.count, out);
        out += run.count * SizeOf(case_.dtype);
      }
    }));
    for (int j = 0; j < inputs; ++j) {
      WEFT_RETURN_IF_ERROR(Fill(in_[i * inputs + j], [&](std::byte* in) {
        pattern.Fill(rank_ * inputs + j, 0, layout_.in_size, in);
      }));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Trial::CountWrong() const {
  int64_t wrong = 0;
  for (int i = 0; i < case_.tensors(); ++i) {
    WEFT_ASSIGN_OR_RETURN(const Tensor host, OnHost(out_[i]));
    WEFT_RETURN_IF_ERROR(Copy(out_[i], host));
    const std::byte* got = Bytes(host);
    for (const Layout::Run& run : layout_.runs) {
      wrong += PatternOf(i).CountWrong(run.source, run.first, run.count, got);
      got += run.count * SizeOf(case_.dtype);
    }
  }
  return wrong;
}

Work Trial::Call(ProcessGroup& group) const {
  switch (case_.collective.form) {
    case Form::kUneven:
      return CallUneven(group);
    case Form::kList:
      return CallList(group);
    case Form::kFolded:
      return group.AllReduceFolded(in_, out_[0], *case_.op);
    case Form::kPlain:
      break;
  }
  return CallPlain(group);
}

Work Trial::CallPlain(ProcessGroup& group) const {
  const Tensor& in = in_[0];
  const Tensor& out = out_[0];
  switch (case_.collective.kind) {
    case Kind::kAllReduce:
      return group.AllReduce(in, out, *case_.op);
    case Kind::kReduce:
      return group.Reduce(in, out, *case_.op, case_.root);
    case Kind::kBroadcast:
      return group.Broadcast(in, out, case_.root);
    case Kind::kAllGather:
      return group.AllGather(in, out);
    case Kind::kGather:
      return group.Gather(in, out, case_.root);
    case Kind::kScatter:
      return group.Scatter(in, out, case_.root);
    case Kind::kReduceScatter:
      return group.ReduceScatter(in, out, *case_.op);
    case Kind::kAllToAll:
      return group.AllToAll(in, out);
    case Kind::kSendRecv:
      return group.SendRecv({Message{in, (rank_ + 1) % case_.ranks}},
                            {Message{out, layout_.runs[0].source}});
    case Kind::kBarrier:
      break;
  }
  return group.Barrier();
}

Work Trial::CallUneven(ProcessGroup& group) const {
  const Tensor& in = in_[0];
  const Tensor& out = out_[0];
  switch (case_.collective.kind) {
    case Kind::kAllGather:
      return group.AllGatherV(in, out, layout_.out_counts);
    case Kind::kGather:
      return group.GatherV(in, out, layout_.out_counts, case_.root);
    case Kind::kScatter:
      return group.ScatterV(in, layout_.in_counts, out, case_.root);
    case Kind::kReduceScatter:
      return group.ReduceScatterV(in, layout_.in_counts, out, *case_.op);
    default:
      return group.AllToAllV(in, layout_.in_counts, out, layout_.out_counts);
  }
}

Work Trial::CallList(ProcessGroup& group) const {
  switch (case_.collective.kind) {
    case Kind::kAllReduce:
      return group.AllReduceList(in_, out_, *case_.op);
    case Kind::kReduce:
      return group.ReduceList(in_, out_, *case_.op, case_.root);
    case Kind::kBroadcast:
      return group.BroadcastList(out_, case_.root);
    case Kind::kAllGather:
      return group.AllGatherList(in_, out_);
    case Kind::kGather:
      return group.GatherList(in_, out_, case_.root);
    case Kind::kScatter:
      return group.ScatterList(in_, out_, case_.root);
    case Kind::kReduceScatter:
      return group.ReduceScatterList(in_, out_, *case_.op);
    default:
      return group.AllToAllList(in_, out_);
  }
}

}  // namespace weft::bench
