// A set of ranks that communicate. Get one from a Job.
//
//   std::vector<float> gradients = ...;
//   Tensor tensor = Tensor::Borrow(absl::MakeSpan(gradients));
//   Work work = group.AllReduce(tensor, tensor, ReduceOp::kAvg);
//   WEFT_RETURN_IF_ERROR(work.Wait());
//
// Every rank makes the same collectives in the same order, which is checked. A
// call blocks unless its options say `async`; either way its result is in the
// Work that it returns. Only a tensor's dtype and number of elements matter,
// not its shape. All methods are thread-safe.
//
// To work in place, pass the same memory as input and output, or, where one is
// split among the ranks, this rank's own piece of it as the other.
//
// The tensors of a call are all on the host or all on one accelerator: see
// docs/gpus.md.
//
// A call with wrong arguments is refused at once, and the group stays usable if
// every rank refused. Any other error fails the group on every rank, and later
// calls return that first error. A call in a forked child is an error that
// harms nothing. docs/api.md has the full contract.

#ifndef WEFT_PROCESS_GROUP_PROCESS_GROUP_H_
#define WEFT_PROCESS_GROUP_PROCESS_GROUP_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/timeout.h"
#include "weft/process_group/call_options.h"
#include "weft/process_group/member.h"
#include "weft/process_group/work.h"
#include "weft/tensor/reduce.h"
#include "weft/tensor/tensor.h"

namespace weft {

namespace ccl {
class Communicator;
}  // namespace ccl

class Backend;
class ControlChannel;
class Engine;
struct Request;

enum class HistoryFormat : uint8_t {
  kJson,
  kTrace,  // For Perfetto.
};

// What a group shares with the others of its job. Without a job, leave it
// empty.
struct JobContext {
  std::shared_ptr<ControlChannel> control = nullptr;
  std::shared_ptr<Engine> engine = nullptr;  // Null starts one for this group.
  // The same on every member, and on no other group of the engine.
  uint64_t id = 0;
};

class ProcessGroup final {
 public:
  using Tensors = absl::Span<const Tensor>;
  using Counts = absl::Span<const int64_t>;  // Elements, for each rank.

  // For a group without a Job. `members` has one for each rank.
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Create(
      std::string name, std::vector<Member> members,
      std::unique_ptr<Backend> backend, absl::Duration timeout,
      JobContext job = {});

  // Leaves the group. Finishes the calls in flight, except that receives which
  // nothing has matched are cancelled. Needs no matching call from the peers.
  ~ProcessGroup();

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::string& name() const;

  // Of each call that gives none of its own.
  absl::Duration timeout() const;

  // The host and cluster of each rank.
  absl::Span<const Member> members() const;

  // What carries this rank's data: "shm", "heter(shm, gloo)".
  std::string backend_name() const;

  // The vendor's communicator of this rank's cluster, or null if it has none.
  std::shared_ptr<ccl::Communicator> communicator() const;

  // Returns once every rank has made the call.
  Work Barrier(const CallOptions& options = {});

  // Copies the root's tensor to every rank. `in` is read on the root only.
  Work Broadcast(const Tensor& tensor, int root,
                 const CallOptions& options = {});
  Work Broadcast(const Tensor& in, const Tensor& out, int root,
                 const CallOptions& options = {});

  // Combines the ranks' inputs element by element. All get the same bits.
  Work AllReduce(const Tensor& in, const Tensor& out, ReduceOp op,
                 const CallOptions& options = {});

  // Likewise, with any number of inputs on each rank. An average divides by the
  // number of inputs on all ranks together.
  Work AllReduceFolded(Tensors in, const Tensor& out, ReduceOp op,
                       const CallOptions& options = {});

  // As AllReduce, but `out` is written on the root only.
  Work Reduce(const Tensor& in, const Tensor& out, ReduceOp op, int root,
              const CallOptions& options = {});

  // The forms that end in V take pieces of uneven sizes, which lie back to back
  // in rank order. The others cut a tensor into equal pieces.

  // Piece r of `out` is the input of rank r.
  Work AllGather(const Tensor& in, const Tensor& out,
                 const CallOptions& options = {});
  Work AllGatherV(const Tensor& in, const Tensor& out, Counts out_counts,
                  const CallOptions& options = {});

  // As AllGather, but `out` and `out_counts` are used on the root only.
  Work Gather(const Tensor& in, const Tensor& out, int root,
              const CallOptions& options = {});
  Work GatherV(const Tensor& in, const Tensor& out, Counts out_counts, int root,
               const CallOptions& options = {});

  // Rank r gets piece r of `in`, which with `in_counts` is read on the root
  // only.
  Work Scatter(const Tensor& in, const Tensor& out, int root,
               const CallOptions& options = {});
  Work ScatterV(const Tensor& in, Counts in_counts, const Tensor& out, int root,
                const CallOptions& options = {});

  // Rank r gets piece r of what AllReduce would give.
  Work ReduceScatter(const Tensor& in, const Tensor& out, ReduceOp op,
                     const CallOptions& options = {});
  Work ReduceScatterV(const Tensor& in, Counts in_counts, const Tensor& out,
                      ReduceOp op, const CallOptions& options = {});

  // Piece r of `out` is the piece that rank r has for this rank.
  Work AllToAll(const Tensor& in, const Tensor& out,
                const CallOptions& options = {});
  Work AllToAllV(const Tensor& in, Counts in_counts, const Tensor& out,
                 Counts out_counts, const CallOptions& options = {});

  // One exchange of several slices with each rank, which may lie anywhere in
  // `in` and `out`. Nothing is repacked. It does not work in place.
  Work AllToAllSlices(const Tensor& in, const Tensor& out,
                      const Slicing& slicing, const CallOptions& options = {});

  // The list forms give the same bits as one call for each tensor, but fuse
  // small ones of one dtype, and count as a single collective.
  Work BroadcastList(Tensors tensors, int root,
                     const CallOptions& options = {});
  Work AllReduceList(Tensors in, Tensors out, ReduceOp op,
                     const CallOptions& options = {});
  Work ReduceList(Tensors in, Tensors out, ReduceOp op, int root,
                  const CallOptions& options = {});
  Work AllGatherList(Tensors in, Tensors out, const CallOptions& options = {});
  Work GatherList(Tensors in, Tensors out, int root,
                  const CallOptions& options = {});
  Work ScatterList(Tensors in, Tensors out, int root,
                   const CallOptions& options = {});
  Work ReduceScatterList(Tensors in, Tensors out, ReduceOp op,
                         const CallOptions& options = {});
  Work AllToAllList(Tensors in, Tensors out, const CallOptions& options = {});

  // Sends and receives match in order for each peer and tag, and must agree on
  // dtype and count. They wait for no collective, and for no other peer or tag.
  // A send of up to 64 KiB may be done before its receive has been posted.
  Work Send(const Tensor& tensor, int peer, const MessageOptions& options = {});

  // `peer` may be kAnySource, and Work::source() then says who sent.
  Work Recv(const Tensor& tensor, int peer, const MessageOptions& options = {});

  // Starts all of the messages at once, so their order cannot deadlock.
  Work SendRecv(absl::Span<const Message> sends,
                absl::Span<const Message> receives,
                const CallOptions& options = {});

  // For a library built on a group, when this rank's arguments are wrong. Takes
  // the place of the next collective, only to give the peers `reason`. As with
  // any refusal, the group stays usable if every rank refused.
  Work Refuse(const absl::Status& reason);

  // Fails the group on every rank, which ends the calls in flight. It waits for
  // no peer, and may be called from any thread, but not from a signal handler.
  void Abort(std::string_view reason);

  // Whether no call is in flight that the destructor would wait for. A refused
  // collective is in flight until the peers have been told.
  bool idle() const;

  // OK, or why the group has failed. It hears of a death with no call in
  // flight.
  absl::Status status() const;

  // This rank's most recent operations, finished or not: see docs/diagnosis.md.
  absl::StatusOr<std::string> History(
      HistoryFormat format = HistoryFormat::kJson) const;

  // If the group fails, or has, writes its history to `path` + ".json" and
  // ".trace.json" before any call returns the error.
  void DumpOnFailure(std::string path);

  // What Create was given.
  const std::shared_ptr<ControlChannel>& control_channel() const;

 private:
  class Parts;

  explicit ProcessGroup(std::unique_ptr<Parts> parts);

  Work Submit(const Request& request, const CallOptions& options);

  std::unique_ptr<Parts> parts_;
  const int rank_;
  const int size_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_PROCESS_GROUP_H_
