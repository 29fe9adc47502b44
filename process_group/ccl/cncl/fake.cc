// For tests: CNCL on the fake runtime. Like CNCL, it refuses an id that this
// process has used, and has no float64 or average. It also refuses a reduction
// of bytes, which CNCL does not promise.

#include <cncl.h>

#include <algorithm>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "weft/base/mutex.h"
#include "weft/testing/fakes/ccl.h"
#include "weft/testing/fakes/runtime.h"

namespace {

namespace fake = weft::testing::fake;
using fake::Comm;
using weft::DType;
using weft::Mutex;
using weft::MutexLock;
using weft::ReduceOp;

DType Ours(cnclDataType_t type) {
  using enum DType;
  constexpr DType kTypes[] = {kBFloat16, kFloat16, kFloat32, kInt32, kUint8};
  return kTypes[type - cnclBfloat16];
}

ReduceOp Ours(cnclReduceOp_t op) {
  using enum ReduceOp;
  constexpr ReduceOp kOps[] = {kMax, kMin, kProduct, kSum};
  return kOps[op - cnclMax];
}

cnclResult_t If(bool taken) {
  return taken ? CNCL_RET_SUCCESS : CNCL_RET_ERR_ARGUMENTS;
}

cnclResult_t Queue(cnclComm_t comm, cnrtQueue_t queue,
                   weft::testing::fake::Operation operation) {
  if (operation.reduction.from == DType::kUint8)
    return CNCL_RET_ERR_UNSUPPORTED;
  return If(Comm::Of(comm).Queue(queue, std::move(operation)));
}

bool IsNew(const std::string& name) {
  static Mutex mutex;
  static absl::NoDestructor<std::set<std::string>> used ABSL_GUARDED_BY(mutex);
  const MutexLock lock(mutex);
  return used->insert(name).second;
}

}  // namespace

const char* cnclGetErrorStr(cnclResult_t result) {
  return result == CNCL_RET_ERR_REINIT ? "the id has been used"
                                       : "the fake refused";
}

cnclResult_t cnclGetCliqueId(cnclCliqueId* id) {
  fake::MakeId(id, sizeof(*id));
  return CNCL_RET_SUCCESS;
}

cnclResult_t cnclInitComms(cnclComm_t* comms, int count, const int* devices,
                           const int* ranks, int size, cnclCliqueId* id) {
  const std::string name = fake::NameIn(id, sizeof(*id));
  if (!IsNew(name)) return CNCL_RET_ERR_REINIT;
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      weft::testing::fake::Select(devices[i]);
      void* const made = Comm::Join(name, ranks[i], size);
      comms[i] = static_cast<cnclComm_t>(made);
    });
  }
  threads.clear();
  return If(std::count(comms, comms + count, nullptr) == 0);
}

cnclResult_t cnclGetCommRank(int* rank, cnclComm_t comm) {
  *rank = Comm::Of(comm).rank();
  return CNCL_RET_SUCCESS;
}

cnclResult_t cnclGetCommCount(int* size, cnclComm_t comm) {
  *size = Comm::Of(comm).size();
  return CNCL_RET_SUCCESS;
}

cnclResult_t cnclGetCommAsyncError(cnclComm_t comm) {
  return Comm::Of(comm).fabric->lost() ? CNCL_RET_ASYNC_ERROR
                                       : CNCL_RET_ASYNC_IN_PROGRESS;
}

cnclResult_t cnclFreeComm(cnclComm_t comm) {
  Comm::Of(comm).Free();
  return CNCL_RET_SUCCESS;
}

cnclResult_t cnclAbortComm(cnclComm_t comm) {
  Comm::Of(comm).fabric->Abort();
  return cnclFreeComm(comm);
}

cnclResult_t cnclGroupStart() {
  fake::StartGroup();
  return CNCL_RET_SUCCESS;
}

cnclResult_t cnclGroupEnd() { return If(fake::EndGroup()); }

cnclResult_t cnclAllReduce(const void* in, void* out, size_t count,
                           cnclDataType_t type, cnclReduceOp_t op,
                           cnclComm_t comm, cnrtQueue_t queue) {
  return Queue(comm, queue,
               Comm::Of(comm).AllReduce(in, out, count, Ours(type), Ours(op)));
}

cnclResult_t cnclReduce(const void* in, void* out, size_t count,
                        cnclDataType_t type, cnclReduceOp_t op, int root,
                        cnclComm_t comm, cnrtQueue_t queue) {
  return Queue(
      comm, queue,
      Comm::Of(comm).Reduce(in, out, count, Ours(type), Ours(op), root));
}

cnclResult_t cnclReduceScatter(const void* in, void* out, size_t count,
                               cnclDataType_t type, cnclReduceOp_t op,
                               cnclComm_t comm, cnrtQueue_t queue) {
  return Queue(
      comm, queue,
      Comm::Of(comm).ReduceScatter(in, out, count, Ours(type), Ours(op)));
}

cnclResult_t cnclBroadcast(const void* in, void* out, size_t count,
                           cnclDataType_t type, int root, cnclComm_t comm,
                           cnrtQueue_t queue) {
  return Queue(comm, queue,
               Comm::Of(comm).Broadcast(in, out, count, Ours(type), root));
}

cnclResult_t cnclAllGather(const void* in, void* out, size_t count,
                           cnclDataType_t type, cnclComm_t comm,
                           cnrtQueue_t queue) {
  return Queue(comm, queue,
               Comm::Of(comm).AllGather(in, out, count, Ours(type)));
}

cnclResult_t cnclSend(void* in, size_t count, cnclDataType_t type, int peer,
                      cnclComm_t comm, cnrtQueue_t queue) {
  return Queue(comm, queue, Comm::Send(in, count, Ours(type), peer));
}

cnclResult_t cnclRecv(void* out, size_t count, cnclDataType_t type, int peer,
                      cnclComm_t comm, cnrtQueue_t queue) {
  return Queue(comm, queue, Comm::Receive(out, count, Ours(type), peer));
}
