// MPI's own blocking calls, at its cheapest level of thread support. An
// error ends the job, as it does by default.

#include <mpi.h>

#include "weft/base/status_macros.h"
#include "weft/tools/comparison/library.h"

namespace weft::comparison {
namespace {

absl::Status Check(int code) {
  return code == MPI_SUCCESS ? absl::OkStatus()
                             : absl::InternalError("an MPI call failed");
}

class Mpi final : public Library {
 public:
  explicit Mpi(const Place& place) : place_(place) {}

  // Intel MPI gives shared memory, which saves it a copy.
  void* Allocate(size_t size) override {
    void* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(size), MPI_INFO_NULL,
                  static_cast<void*>(&memory));
    return memory;
  }
  void Free(void* memory) override { MPI_Free_mem(memory); }

  absl::Status Barrier() override { return Check(MPI_Barrier(MPI_COMM_WORLD)); }

  Runner Bind(const Call& call) override {
    if (!call.is_plain()) return nullptr;
    void* const out = call.outs[0].data();
    const void* const in =
        call.ins[0].data() == out ? MPI_IN_PLACE : call.ins[0].data();
    const int count = static_cast<int>(call.outs[0].numel());
    const int piece = count / place_.size;
    switch (call.kind) {
      case Kind::kAllReduce:
        return [=](int) {
          return Check(MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM,
                                     MPI_COMM_WORLD));
        };
      case Kind::kReduceScatter:
        return [=](int) {
          return Check(MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT,
                                                MPI_SUM, MPI_COMM_WORLD));
        };
      case Kind::kBroadcast:
        return [=](int root) {
          return Check(MPI_Bcast(out, count, MPI_FLOAT, root, MPI_COMM_WORLD));
        };
      case Kind::kAllGather:
        return [=](int) {
          return Check(MPI_Allgather(in, piece, MPI_FLOAT, out, piece,
                                     MPI_FLOAT, MPI_COMM_WORLD));
        };
      case Kind::kAllToAll:
        return [=](int) {
          return Check(MPI_Alltoall(in, piece, MPI_FLOAT, out, piece, MPI_FLOAT,
                                    MPI_COMM_WORLD));
        };
      case Kind::kSendRecv:
        return [=, rank = place_.rank](int root) {
          return Check(
              root == rank
                  ? MPI_Send(in, count, MPI_FLOAT, 1 - root, 0, MPI_COMM_WORLD)
                  : MPI_Recv(out, count, MPI_FLOAT, root, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE));
        };
      default:
        return nullptr;
    }
  }

 private:
  const Place place_;
};

absl::Status Run(const Place& place) {
  WEFT_RETURN_IF_ERROR(Check(MPI_Init(nullptr, nullptr)));
  Mpi library(place);
  WEFT_RETURN_IF_ERROR(ServeCollectives(place, library));
  return Check(MPI_Finalize());
}

}  // namespace
}  // namespace weft::comparison

int main() { return weft::comparison::RunWorker(weft::comparison::Run); }
