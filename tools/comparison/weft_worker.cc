// Weft's collectives, through the public API and with its default settings.

#include "weft/base/status_macros.h"
#include "weft/tools/comparison/library.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

class Weft final : public Library {
 public:
  explicit Weft(ProcessGroup& group) : group_(group) {}

  absl::Status Barrier() override { return group_.Barrier().Wait(); }

  Runner Bind(const Call& call) override {
    constexpr ReduceOp kSum = ReduceOp::kSum;
    if (call.ins.size() > 1) {
      return [&](int) {
        return group_.AllReduceList(call.ins, call.outs, kSum).Wait();
      };
    }
    const Tensor& in = call.ins[0];
    const Tensor& out = call.outs[0];
    switch (call.kind) {
      case Kind::kAllReduce:
        return [&](int) { return group_.AllReduce(in, out, kSum).Wait(); };
      case Kind::kReduceScatter:
        return [&](int) { return group_.ReduceScatter(in, out, kSum).Wait(); };
      case Kind::kBroadcast:
        return [&](int root) { return group_.Broadcast(out, root).Wait(); };
      case Kind::kAllGather:
        return [&](int) { return group_.AllGather(in, out).Wait(); };
      case Kind::kAllToAll:
        return [&](int) { return group_.AllToAll(in, out).Wait(); };
      case Kind::kSendRecv:
        return [&, rank = group_.rank()](int root) {
          return root == rank ? group_.Send(in, 1 - root).Wait()
                              : group_.Recv(out, root).Wait();
        };
      default:
        return nullptr;
    }
  }

 private:
  ProcessGroup& group_;
};

absl::Status Run(const Place& place) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::FromEnvironment());
  Weft library(job->world());
  return ServeCollectives(place, library);
}

}  // namespace
}  // namespace weft::comparison

int main() { return weft::comparison::RunWorker(weft::comparison::Run); }
