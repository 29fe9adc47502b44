// For tests: HCCL on the fake runtime. It refuses what HCCL's reference does:
// reductions of float64 and unsigned types, products of bfloat16, bfloat16 on
// the first generation, products and int64 on Ascend 950, null buffers and
// streams, a batch that repeats a peer, two threads at once on a device, and a
// rank table that is in use. It has no abort. Destroying a communicator ends a
// launch that is connecting, and must be tried again until it has; it does not
// end what is queued.

#include <hccl/hccl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <functional>
#include <iterator>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/testing/fakes/ccl.h"
#include "weft/testing/fakes/runtime.h"

namespace {

namespace fake = weft::testing::fake;
using fake::Comm;
using weft::DType;
using weft::ReduceOp;
using weft::testing::fake::Operation;

// For each GPU.
std::array<std::atomic<HcclComm>, fake::kGpus> from_table;
std::array<std::mutex, fake::kGpus> queuing;

DType Ours(HcclDataType type) {
  using enum DType;
  constexpr DType kTypes[] = {kBFloat16, kFloat16, kFloat32, kFloat64,
                              kInt8,     kInt32,   kInt64,   kUint8};
  return kTypes[type - HCCL_DATA_TYPE_BFP16];
}

ReduceOp Ours(HcclReduceOp op) {
  using enum ReduceOp;
  constexpr ReduceOp kOps[] = {kMax, kMin, kProduct, kSum};
  return kOps[op - HCCL_REDUCE_MAX];
}

bool Reduces(HcclDataType type, HcclReduceOp op) {
  if (std::string_view(aclrtGetSocName()).starts_with("Ascend950") &&
      (op == HCCL_REDUCE_PROD || type == HCCL_DATA_TYPE_INT64)) {
    return false;
  }
  if (type == HCCL_DATA_TYPE_BFP16) {
    return op != HCCL_REDUCE_PROD && !FakeIsFirstGeneration();
  }
  return type != HCCL_DATA_TYPE_FP64 && type != HCCL_DATA_TYPE_UINT8;
}

HcclResult Join(const std::string& name, uint32_t rank, uint32_t size,
                HcclComm* comm) {
  *comm = Comm::Join(name, static_cast<int>(rank), static_cast<int>(size));
  return *comm != nullptr ? HCCL_SUCCESS : HCCL_E_PARA;
}

HcclResult Queue(HcclComm comm, aclrtStream stream, Operation operation) {
  if (stream == nullptr || fake::Current() < 0) return HCCL_E_PTR;
  const std::unique_lock alone(queuing[fake::Current()], std::try_to_lock);
  if (!alone) return HCCL_E_NOT_SUPPORT;
  std::this_thread::yield();  // Gives another thread the chance to collide.
  fake::SetInterrupt(stream, [weak = std::weak_ptr(Comm::Of(comm).fabric)] {
    if (const auto fabric = weak.lock()) fabric->AbortKernels();
  });
  return Comm::Of(comm).Queue(stream, std::move(operation)) ? HCCL_SUCCESS
                                                            : HCCL_E_PARA;
}

}  // namespace

bool FakeCameFromTable(HcclComm comm) {
  return std::ranges::any_of(from_table,
                             [&](const auto& made) { return made == comm; });
}

HcclResult HcclGetRootInfo(HcclRootInfo* id) {
  if (fake::Current() < 0) return HCCL_E_PARA;
  fake::MakeId(id, sizeof(*id));
  return HCCL_SUCCESS;
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* id,
                                uint32_t rank, HcclComm* comm) {
  return Join(fake::NameIn(id, sizeof(*id)), rank, size, comm);
}

HcclResult HcclCommInitClusterInfo(const char* path, uint32_t rank,
                                   HcclComm* comm) {
  if (fake::Current() < 0 || from_table[fake::Current()] != nullptr) {
    return HCCL_E_PARA;
  }
  std::ifstream file(path);
  const std::string table(std::istreambuf_iterator<char>(file), {});
  uint32_t size = 0;
  for (size_t at = 0;
       (at = table.find("\"rank_id\"", at + 1)) < table.size();) {
    ++size;
  }
  const HcclResult result =
      Join(absl::StrCat("table ", std::hash<std::string>()(table)), rank, size,
           comm);
  from_table[fake::Current()] = *comm;
  return result;
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank) {
  *rank = Comm::Of(comm).rank();
  return HCCL_SUCCESS;
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t* size) {
  *size = Comm::Of(comm).size();
  return HCCL_SUCCESS;
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* error) {
  *error = Comm::Of(comm).fabric->lost() ? HCCL_E_REMOTE : HCCL_SUCCESS;
  return HCCL_SUCCESS;
}

HcclResult HcclCommDestroy(HcclComm comm) {
  Comm::Of(comm).fabric->AbortConnecting();
  if (Comm::Of(comm).fabric->connecting()) return HCCL_E_AGAIN;
  for (std::atomic<HcclComm>& made : from_table) {
    if (made == comm) made = nullptr;
  }
  Comm::Of(comm).Free();
  return HCCL_SUCCESS;
}

HcclResult HcclAllReduce(void* in, void* out, uint64_t count, HcclDataType type,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  if (!Reduces(type, op)) return HCCL_E_NOT_SUPPORT;
  return Queue(comm, stream,
               Comm::Of(comm).AllReduce(in, out, count, Ours(type), Ours(op)));
}

HcclResult HcclReduce(void* in, void* out, uint64_t count, HcclDataType type,
                      HcclReduceOp op, uint32_t root, HcclComm comm,
                      aclrtStream stream) {
  if (!Reduces(type, op)) return HCCL_E_NOT_SUPPORT;
  if (!fake::Resolve(out, count * SizeOf(Ours(type))).ok()) {
    return HCCL_E_PTR;
  }
  return Queue(comm, stream,
               Comm::Of(comm).Reduce(in, out, count, Ours(type), Ours(op),
                                     static_cast<int>(root)));
}

HcclResult HcclReduceScatter(void* in, void* out, uint64_t count,
                             HcclDataType type, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream) {
  if (!Reduces(type, op)) return HCCL_E_NOT_SUPPORT;
  return Queue(
      comm, stream,
      Comm::Of(comm).ReduceScatter(in, out, count, Ours(type), Ours(op)));
}

HcclResult HcclBroadcast(void* data, uint64_t count, HcclDataType type,
                         uint32_t root, HcclComm comm, aclrtStream stream) {
  return Queue(comm, stream,
               Comm::Of(comm).Broadcast(data, data, count, Ours(type),
                                        static_cast<int>(root)));
}

HcclResult HcclAllGather(void* in, void* out, uint64_t count, HcclDataType type,
                         HcclComm comm, aclrtStream stream) {
  return Queue(comm, stream,
               Comm::Of(comm).AllGather(in, out, count, Ours(type)));
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count,
                             HcclComm comm, aclrtStream stream) {
  Operation batch = {.point_to_point = true};
  std::set<std::pair<HcclSendRecvType, int>> seen;
  for (const HcclSendRecvItem& item : absl::MakeSpan(items, count)) {
    const auto peer = static_cast<int>(item.remoteRank);
    if (item.buf == nullptr) return HCCL_E_PTR;
    if (!seen.emplace(item.sendRecvType, peer).second) return HCCL_E_PARA;
    const weft::MutableBytes data(static_cast<std::byte*>(item.buf),
                                  item.count * SizeOf(Ours(item.dataType)));
    if (item.sendRecvType == HCCL_SEND) batch.sends.push_back({peer, data});
    if (item.sendRecvType == HCCL_RECV) batch.receives.push_back({peer, data});
  }
  return Queue(comm, stream, std::move(batch));
}
