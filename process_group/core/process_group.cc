#include "weft/process_group/process_group.h"

#include <algorithm>
#include <fstream>
#include <new>
#include <numeric>
#include <utility>

#include "absl/base/attributes.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "weft/base/fork.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/core/device_calls.h"
#include "weft/process_group/core/fast_path.h"
#include "weft/process_group/core/flight_recorder_dump.h"
#include "weft/process_group/core/group_parts.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/core/sequencer.h"
#include "weft/process_group/p2p/point_to_point.h"
#include "weft/process_group/p2p/streams.h"

namespace weft {
namespace {

// Ample to empty a socket's buffer. Only a stopped peer takes this long.
constexpr absl::Duration kLongestFlush = absl::Seconds(30);

std::vector<Route> RoutesOf(const Backend& backend) {
  std::vector<Route> routes(backend.size());
  for (int peer = 0; peer < backend.size(); ++peer) {
    if (peer != backend.rank()) routes[peer] = backend.RouteTo(peer);
  }
  return routes;
}

// So that what follows on the stream does not take them for messages.
void Poison(absl::Span<const Message> receives, Stream* stream) {
  for (const auto& [tensor, peer, tag] : receives) {
    Stream& on = stream != nullptr ? *stream : tensor.device().default_stream();
    if (tensor.on_host() || tensor.read_only()) continue;
    if (&on.device() != &tensor.device()) continue;
    on.Poison({BytesIn(tensor)}).IgnoreError();
  }
}

}  // namespace

// Wires the parts of a group together, and takes them apart in a safe order.
class ProcessGroup::Parts final : public ControlChannel::Client {
 public:
  Parts(std::string name, std::vector<Member> members,
        std::unique_ptr<Backend> new_backend, absl::Duration default_timeout,
        JobContext job)
      : timeout(default_timeout),
        control(std::move(job.control)),
        engine(std::move(job.engine)),
        backend(std::move(new_backend)),
        routes(RoutesOf(*backend)),
        streams(*engine, job.id, backend->rank(), routes),
        errors(std::move(name), std::move(members), *engine, *backend,
               control.get()),
        point_to_point(shared, job.id, routes) {}

  void Start() {
    std::vector<int> ranks(backend->size());
    std::iota(ranks.begin(), ranks.end(), 0);
    backend->Bind({engine.get(), &streams, &recorder}, ranks);
    streams.Open();
    point_to_point.Open();
    if (control) control->Attach(this);
  }

  void FailLateCalls() {
    for (const auto& call : {sequencer.FindLate(), point_to_point.FindLate()}) {
      if (call && !errors.failed()) alarm.Set(errors.FailIfOverdue(*call));
    }
  }

  void Leave() {
    // Callbacks may make more calls, so go on until a round adds none.
    int64_t collectives = sequencer.Drain();
    const std::vector<MessageCounts> messages = point_to_point.Leave();
    for (int64_t before = -1; before != collectives;) {
      callbacks.Drain();
      before = collectives;
      collectives = sequencer.Drain();
    }

    alarm.Stop();
    if (!errors.failed()) {
      Flush(std::ranges::any_of(messages, &MessageCounts::sent));
    }
    point_to_point.Close();
    errors.Stop();
    if (control) {
      control->Attach(nullptr);
      if (!errors.failed()) control->SayFarewell(collectives, messages);
    }
    // After the farewell, since a library may wait here for its peers.
    if (backend->device_backend() != nullptr && !errors.failed()) {
      backend->device_backend()->Flush();
    }
    backend->AbortAll();
  }

  // A send that was done before its receive may still need this rank until
  // then, and so gets the time that it would have had.
  void Flush(bool has_sent) {
    const Deadline brief = DeadlineAfter(std::min(timeout, kLongestFlush));
    if (!point_to_point.Flush(has_sent ? DeadlineAfter(timeout) : brief) &&
        has_sent) {
      errors.Fail("leaving", absl::DeadlineExceededError(
                                 "a rank does not take what was sent to it"));
    }
    if (!errors.failed()) {
      backend->Flush(has_sent ? DeadlineAfter(std::min(timeout, kLongestFlush))
                              : brief);
    }
  }

  void OnFailure(const absl::Status& cause) override { errors.Adopt(cause); }

  void OnFarewell(int rank, int64_t collectives,
                  MessageCounts messages) override {
    sequencer.OnFarewell(rank, collectives);
    point_to_point.OnFarewell(rank, messages);
    backend->OnPeerLeft(rank);
  }

  Progress progress() override { return sequencer.progress(); }

  std::vector<Waiting> waiting() override {
    std::vector<Waiting> calls = point_to_point.waiting();
    if (auto collective = sequencer.waiting()) {
      calls.insert(calls.begin(), *std::move(collective));
    }
    return calls;
  }

  // A rank that skipped a collective could not keep in step with the others, so
  // one that runs out of memory fails the group.
  template <typename Call>
  Work Collect(Call call) {
    try {
      return call();
    } catch (const std::bad_alloc&) {
      errors.Fail("a collective", OutOfMemory());
      return Work(OutOfMemory());
    }
  }

  Work Submit(const Request& request, const CallOptions& options,
              absl::Duration limit) {
    return Collect([&] {
      if (AllOnHost(request)) return sequencer.Submit(request, options, limit);
      if (options.packing == nullptr) {
        return device_calls.Submit(request, options, limit);
      }
      return sequencer.Refuse(
          Collective::kUnnamed,
          absl::InvalidArgumentError("packing is for host tensors"), timeout);
    });
  }

  std::string BackendName() const {
    if (backend->device_backend() == nullptr) return backend->name();
    return absl::StrCat(backend->device_backend()->name(), ", with ",
                        backend->name(), " for host memory");
  }

  GroupHistory History(const absl::Status& status) const {
    return {errors.group(),  BackendName(), errors.members(),
            backend->rank(), status,        recorder.Read()};
  }

  const ForkDetector origin;
  const absl::Duration timeout;
  const std::shared_ptr<ControlChannel> control;
  const std::shared_ptr<Engine> engine;
  FlightRecorder recorder;
  const std::unique_ptr<Backend> backend;
  const std::vector<Route> routes;
  Streams streams;
  ErrorState errors;
  Alarm alarm{engine->timer(), [this] { FailLateCalls(); }};
  SerialExecutor callbacks{engine->pool()};
  SerialExecutor reaper{engine->pool()};
  const GroupParts shared = {*engine, *backend,  errors, recorder,
                             alarm,   callbacks, reaper};
  Sequencer sequencer{shared};
  DeviceCalls device_calls{shared, sequencer};
  PointToPoint point_to_point;
};

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Create(
    std::string name, std::vector<Member> members,
    std::unique_ptr<Backend> backend, absl::Duration timeout, JobContext job) {
  if (backend == nullptr || std::ssize(members) != backend->size()) {
    return absl::InvalidArgumentError(
        "a group needs a backend, and a member for each of its ranks");
  }
  if (job.engine == nullptr) {
    WEFT_ASSIGN_OR_RETURN(job.engine, Engine::Create({}));
  }
  ReserveMemoryForErrors();
  auto parts =
      std::make_unique<Parts>(std::move(name), std::move(members),
                              std::move(backend), timeout, std::move(job));
  auto group = absl::WrapUnique(new ProcessGroup(std::move(parts)));
  group->parts_->Start();
  return group;
}

ProcessGroup::ProcessGroup(std::unique_ptr<Parts> parts)
    : parts_(std::move(parts)),
      rank_(parts_->backend->rank()),
      size_(parts_->backend->size()) {}

ProcessGroup::~ProcessGroup() {
  // A forked child has none of the threads, and must not act for its parent.
  // The parts keep the job's membership from being destroyed there too.
  if (parts_->origin.inherited()) {
    Abandon(std::move(parts_));
  } else {
    parts_->Leave();
  }
}

const std::string& ProcessGroup::name() const { return parts_->errors.group(); }

absl::Duration ProcessGroup::timeout() const { return parts_->timeout; }

absl::Span<const Member> ProcessGroup::members() const {
  return parts_->errors.members();
}

std::string ProcessGroup::backend_name() const { return parts_->BackendName(); }

const std::shared_ptr<ControlChannel>& ProcessGroup::control_channel() const {
  return parts_->control;
}

bool ProcessGroup::idle() const {
  return parts_->origin.inherited() ||
         (parts_->sequencer.idle() && parts_->point_to_point.idle());
}

absl::Status ProcessGroup::status() const {
  return parts_->origin.inherited() ? UsedAfterFork() : parts_->errors.cause();
}

absl::StatusOr<std::string> ProcessGroup::History(HistoryFormat format) const {
  if (parts_->origin.inherited()) return UsedAfterFork();
  const GroupHistory history = parts_->History(status());
  return format == HistoryFormat::kJson ? history.ToJson() : history.ToTrace();
}

void ProcessGroup::DumpOnFailure(std::string path) {
  if (parts_->origin.inherited()) return;
  parts_->errors.OnFailure([parts = parts_.get(),
                            path = std::move(path)](const absl::Status& cause) {
    // A file that cannot be written must not hide the error that it is about.
    const GroupHistory history = parts->History(cause);
    std::ofstream(path + ".json") << history.ToJson();
    std::ofstream(path + ".trace.json") << history.ToTrace();
  });
}

std::shared_ptr<ccl::Communicator> ProcessGroup::communicator() const {
  const DeviceBackend* const carrier = parts_->backend->device_backend();
  return carrier == nullptr ? nullptr : carrier->communicator();
}

Work ProcessGroup::Refuse(const absl::Status& reason) {
  if (parts_->origin.inherited()) return Work(UsedAfterFork());
  return parts_->Collect([&] {
    return parts_->sequencer.Refuse(
        Collective::kUnnamed,
        reason.ok() ? absl::InvalidArgumentError("no reason was given")
                    : reason,
        parts_->timeout);
  });
}

void ProcessGroup::Abort(std::string_view reason) {
  if (parts_->origin.inherited()) return;
  parts_->errors.Fail("abort",
                      absl::AbortedError(absl::StrCat(
                          Describe(members(), rank_), " aborted: ", reason)),
                      rank_);
}

Work ProcessGroup::SendRecv(absl::Span<const Message> sends,
                            absl::Span<const Message> receives,
                            const CallOptions& options) {
  if (parts_->origin.inherited()) return Work(UsedAfterFork());
  // The host matches messages, so only a finished one is in its stream's order.
  Work work = parts_->point_to_point.Post(
      sends, receives, options.stream,
      options.timeout.value_or(parts_->timeout),
      /*wait=*/!options.async || options.run_on_stream);
  if (options.run_on_stream && !work.Wait().ok() && parts_->errors.failed()) {
    Poison(receives, options.stream);
  }
  return work;
}

Work ProcessGroup::Send(const Tensor& tensor, int peer,
                        const MessageOptions& options) {
  if (parts_->origin.inherited()) return Work(UsedAfterFork());
  return parts_->point_to_point.PostSend(
      tensor, peer, options.tag, options.stream,
      options.timeout.value_or(parts_->timeout),
      /*wait=*/!options.async || options.run_on_stream);
}

Work ProcessGroup::Recv(const Tensor& tensor, int peer,
                        const MessageOptions& options) {
  if (options.run_on_stream) {
    return SendRecv({}, {{tensor, peer, options.tag}},
                    {options.async, options.timeout, options.stream, true});
  }
  if (parts_->origin.inherited()) return Work(UsedAfterFork());
  return parts_->point_to_point.PostReceive(
      tensor, peer, options.tag, options.stream,
      options.timeout.value_or(parts_->timeout), /*wait=*/!options.async);
}

// Inlined into each collective, which is then known to TakesFastPath.
ABSL_ATTRIBUTE_ALWAYS_INLINE inline Work ProcessGroup::Submit(
    const Request& request, const CallOptions& options) {
  if (parts_->origin.inherited()) return Work(UsedAfterFork());
  const absl::Duration timeout = options.timeout.value_or(parts_->timeout);
  if (EvenCall call; !options.async && options.packing == nullptr &&
                     TakesFastPath(request, rank_, size_, call)) {
    return Work(parts_->sequencer.Run(call, timeout));
  }
  return parts_->Submit(request, options, timeout);
}

Work ProcessGroup::Barrier(const CallOptions& options) {
  return Submit({.collective = Collective::kBarrier}, options);
}

Work ProcessGroup::Broadcast(const Tensor& tensor, int root,
                             const CallOptions& options) {
  return Broadcast(tensor, tensor, root, options);
}

Work ProcessGroup::Broadcast(const Tensor& in, const Tensor& out, int root,
                             const CallOptions& options) {
  return Submit({.collective = Collective::kBroadcast,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .root = root},
                options);
}

Work ProcessGroup::AllReduce(const Tensor& in, const Tensor& out, ReduceOp op,
                             const CallOptions& options) {
  return Submit({.collective = Collective::kAllReduce,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .op = op},
                options);
}

Work ProcessGroup::AllReduceFolded(Tensors in, const Tensor& out, ReduceOp op,
                                   const CallOptions& options) {
  return Submit({.collective = Collective::kAllReduce,
                 .form = Form::kFolded,
                 .in = in,
                 .out = {&out, 1},
                 .op = op},
                options);
}

Work ProcessGroup::Reduce(const Tensor& in, const Tensor& out, ReduceOp op,
                          int root, const CallOptions& options) {
  return Submit({.collective = Collective::kReduce,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .op = op,
                 .root = root},
                options);
}

Work ProcessGroup::AllGather(const Tensor& in, const Tensor& out,
                             const CallOptions& options) {
  return Submit(
      {.collective = Collective::kAllGather, .in = {&in, 1}, .out = {&out, 1}},
      options);
}

Work ProcessGroup::AllGatherV(const Tensor& in, const Tensor& out,
                              Counts out_counts, const CallOptions& options) {
  return Submit({.collective = Collective::kAllGather,
                 .form = Form::kUneven,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .out_counts = out_counts},
                options);
}

Work ProcessGroup::Gather(const Tensor& in, const Tensor& out, int root,
                          const CallOptions& options) {
  return Submit({.collective = Collective::kGather,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .root = root},
                options);
}

Work ProcessGroup::GatherV(const Tensor& in, const Tensor& out,
                           Counts out_counts, int root,
                           const CallOptions& options) {
  return Submit({.collective = Collective::kGather,
                 .form = Form::kUneven,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .root = root,
                 .out_counts = out_counts},
                options);
}

Work ProcessGroup::Scatter(const Tensor& in, const Tensor& out, int root,
                           const CallOptions& options) {
  return Submit({.collective = Collective::kScatter,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .root = root},
                options);
}

Work ProcessGroup::ScatterV(const Tensor& in, Counts in_counts,
                            const Tensor& out, int root,
                            const CallOptions& options) {
  return Submit({.collective = Collective::kScatter,
                 .form = Form::kUneven,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .root = root,
                 .in_counts = in_counts},
                options);
}

Work ProcessGroup::ReduceScatter(const Tensor& in, const Tensor& out,
                                 ReduceOp op, const CallOptions& options) {
  return Submit({.collective = Collective::kReduceScatter,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .op = op},
                options);
}

Work ProcessGroup::ReduceScatterV(const Tensor& in, Counts in_counts,
                                  const Tensor& out, ReduceOp op,
                                  const CallOptions& options) {
  return Submit({.collective = Collective::kReduceScatter,
                 .form = Form::kUneven,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .op = op,
                 .in_counts = in_counts},
                options);
}

Work ProcessGroup::AllToAll(const Tensor& in, const Tensor& out,
                            const CallOptions& options) {
  return Submit(
      {.collective = Collective::kAllToAll, .in = {&in, 1}, .out = {&out, 1}},
      options);
}

Work ProcessGroup::AllToAllV(const Tensor& in, Counts in_counts,
                             const Tensor& out, Counts out_counts,
                             const CallOptions& options) {
  return Submit({.collective = Collective::kAllToAll,
                 .form = Form::kUneven,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .in_counts = in_counts,
                 .out_counts = out_counts},
                options);
}

Work ProcessGroup::AllToAllSlices(const Tensor& in, const Tensor& out,
                                  const Slicing& slicing,
                                  const CallOptions& options) {
  return Submit({.collective = Collective::kAllToAll,
                 .form = Form::kSliced,
                 .in = {&in, 1},
                 .out = {&out, 1},
                 .slicing = &slicing},
                options);
}

Work ProcessGroup::BroadcastList(Tensors tensors, int root,
                                 const CallOptions& options) {
  return Submit({.collective = Collective::kBroadcast,
                 .form = Form::kList,
                 .in = tensors,
                 .out = tensors,
                 .root = root},
                options);
}

Work ProcessGroup::AllReduceList(Tensors in, Tensors out, ReduceOp op,
                                 const CallOptions& options) {
  return Submit({.collective = Collective::kAllReduce,
                 .form = Form::kList,
                 .in = in,
                 .out = out,
                 .op = op},
                options);
}

Work ProcessGroup::ReduceList(Tensors in, Tensors out, ReduceOp op, int root,
                              const CallOptions& options) {
  return Submit({.collective = Collective::kReduce,
                 .form = Form::kList,
                 .in = in,
                 .out = out,
                 .op = op,
                 .root = root},
                options);
}

Work ProcessGroup::AllGatherList(Tensors in, Tensors out,
                                 const CallOptions& options) {
  return Submit({.collective = Collective::kAllGather,
                 .form = Form::kList,
                 .in = in,
                 .out = out},
                options);
}

Work ProcessGroup::GatherList(Tensors in, Tensors out, int root,
                              const CallOptions& options) {
  return Submit({.collective = Collective::kGather,
                 .form = Form::kList,
                 .in = in,
                 .out = out,
                 .root = root},
                options);
}

Work ProcessGroup::ScatterList(Tensors in, Tensors out, int root,
                               const CallOptions& options) {
  return Submit({.collective = Collective::kScatter,
                 .form = Form::kList,
                 .in = in,
                 .out = out,
                 .root = root},
                options);
}

Work ProcessGroup::ReduceScatterList(Tensors in, Tensors out, ReduceOp op,
                                     const CallOptions& options) {
  return Submit({.collective = Collective::kReduceScatter,
                 .form = Form::kList,
                 .in = in,
                 .out = out,
                 .op = op},
                options);
}

Work ProcessGroup::AllToAllList(Tensors in, Tensors out,
                                const CallOptions& options) {
  return Submit({.collective = Collective::kAllToAll,
                 .form = Form::kList,
                 .in = in,
                 .out = out},
                options);
}

}  // namespace weft
