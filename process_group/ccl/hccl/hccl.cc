#include "weft/process_group/ccl/hccl/hccl.h"

#include <acl/acl.h>
#include <hccl/hccl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/process_group/ccl/adapter.h"

namespace weft::hccl {
namespace {

constexpr std::string_view kTablePrefix = "rank table at ";

// ACL logs each wait that times out, so these are few and long.
constexpr int32_t kProbeMillis = 500;

// What some chip reduces.
constexpr std::pair<DType, HcclDataType> kTypes[] = {
    {DType::kInt8, HCCL_DATA_TYPE_INT8},
    {DType::kInt32, HCCL_DATA_TYPE_INT32},
    {DType::kInt64, HCCL_DATA_TYPE_INT64},
    {DType::kFloat16, HCCL_DATA_TYPE_FP16},
    {DType::kFloat32, HCCL_DATA_TYPE_FP32},
    {DType::kBFloat16, HCCL_DATA_TYPE_BFP16},
};

constexpr std::pair<ReduceOp, HcclReduceOp> kOps[] = {
    {ReduceOp::kSum, HCCL_REDUCE_SUM},
    {ReduceOp::kProduct, HCCL_REDUCE_PROD},
    {ReduceOp::kMin, HCCL_REDUCE_MIN},
    {ReduceOp::kMax, HCCL_REDUCE_MAX},
};

using Exclusion = bool (*)(DType, ReduceOp);

// What this host's chip lacks. One that is not known gets what they all have.
Exclusion ExclusionOfChip() {
  constexpr std::string_view kFirstGeneration[] = {
      "Ascend910A", "Ascend910B", "Ascend910ProA", "Ascend910ProB",
      "Ascend910PremiumA"};
  const char* const name = aclrtGetSocName();
  const std::string_view chip = name != nullptr ? name : "";
  if (std::ranges::count(kFirstGeneration, chip) > 0) {
    return [](DType dtype, ReduceOp) { return dtype == DType::kBFloat16; };
  }
  // Atlas A2 and A3.
  if (chip.starts_with("Ascend910B") || chip.starts_with("Ascend910_93")) {
    return [](DType dtype, ReduceOp op) {
      return dtype == DType::kBFloat16 && op == ReduceOp::kProduct;
    };
  }
  // Its products depend on the release, and its int64 may stop at the host.
  if (chip.starts_with("Ascend950") || chip.starts_with("Ascend910_95")) {
    return [](DType dtype, ReduceOp op) {
      return dtype == DType::kInt64 || op == ReduceOp::kProduct;
    };
  }
  return [](DType dtype, ReduceOp op) {
    return dtype == DType::kBFloat16 || dtype == DType::kInt64 ||
           op == ReduceOp::kProduct;
  };
}

absl::Status Check(std::string_view call, HcclResult result) {
  if (result == HCCL_SUCCESS) return absl::OkStatus();
  // These two are how a peer's death shows.
  const bool lost = result == HCCL_E_REMOTE || result == HCCL_E_TIMEOUT;
  const char* const detail = aclGetRecentErrMsg();
  return {lost ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: HCCL error ", static_cast<int>(result),
                       detail ? ": " : "", detail ? detail : "")};
}

// HCCL's inputs are not const.
void* Input(const void* data) { return const_cast<void*>(data); }

class Hccl final : public ccl::Library {
 public:
  std::string_view name() const override { return "hccl"; }

  Traits traits() const override {
    return {.max_count = 1 << 30,
            .has_abort = false,
            .is_reentrant = false,
            .takes_repeated_peers = false,
            .takes_null_output = false};
  }

  absl::StatusOr<std::string> NewId() override {
    HcclRootInfo id = {};
    WEFT_RETURN_IF_ERROR(Check("HcclGetRootInfo", HcclGetRootInfo(&id)));
    return ccl::IdToBytes(id);
  }

  std::optional<std::string> TakePresetId() override {
    const std::string path = GetVariable("RANK_TABLE_FILE");
    if (path.empty() || table_taken_.exchange(true)) return std::nullopt;
    return RankTableId(path);
  }

  absl::StatusOr<void*> Connect(std::string_view bytes, Seat seat) override {
    HcclComm comm = nullptr;
    if (absl::ConsumePrefix(&bytes, kTablePrefix)) {
      const std::string path(bytes);
      if (access(path.c_str(), R_OK) != 0) {
        return absl::ErrnoToStatus(
            errno, absl::StrCat("cannot read the rank table ", path));
      }
      WEFT_RETURN_IF_ERROR(
          Check(absl::StrCat("HcclCommInitClusterInfo with ", path),
                HcclCommInitClusterInfo(path.c_str(), seat.rank, &comm)));
      return comm;
    }
    WEFT_ASSIGN_OR_RETURN(const HcclRootInfo id,
                          ccl::IdFromBytes<HcclRootInfo>("HCCL", bytes));
    WEFT_RETURN_IF_ERROR(
        Check("HcclCommInitRootInfo",
              HcclCommInitRootInfo(seat.size, &id, seat.rank, &comm)));
    return comm;
  }

  absl::StatusOr<Seat> SeatOf(void* comm) override {
    uint32_t rank = 0;
    uint32_t size = 0;
    WEFT_RETURN_IF_ERROR(Check("HcclGetRankId", HcclGetRankId(comm, &rank)));
    WEFT_RETURN_IF_ERROR(
        Check("HcclGetRankSize", HcclGetRankSize(comm, &size)));
    return Seat{static_cast<int>(rank), static_cast<int>(size)};
  }

  absl::Status Poll(void* comm) override {
    HcclResult result = HCCL_SUCCESS;
    WEFT_RETURN_IF_ERROR(
        Check("HcclGetCommAsyncError", HcclGetCommAsyncError(comm, &result)));
    return Check("a call on the device", result);
  }

  // While another thread is in a call on it, HCCL tells that call to end, and
  // asks to be tried again.
  absl::Status Destroy(void* comm) override {
    HcclResult result = HcclCommDestroy(comm);
    for (; result == HCCL_E_AGAIN; result = HcclCommDestroy(comm)) {
      absl::SleepFor(absl::Milliseconds(10));
    }
    return Check("HcclCommDestroy", result);
  }

  absl::Status StopStream(void* stream) override {
    const aclError error = aclrtStreamAbort(stream);
    if (error == ACL_SUCCESS) return absl::OkStatus();
    // HCCL's own timeout stops the stream too, and no event's query shows that.
    if (aclrtSynchronizeStreamWithTimeout(stream, kProbeMillis) !=
        ACL_ERROR_RT_STREAM_SYNC_TIMEOUT) {
      return absl::OkStatus();
    }
    return absl::InternalError(
        absl::StrCat("aclrtStreamAbort failed: ACL error ", error));
  }

  bool CanReduce(DType dtype, ReduceOp op) const override {
    return reductions_.Has(dtype, op);
  }

  absl::Status AllReduce(Queue queue, const void* in, void* out, size_t count,
                         DType dtype, ReduceOp op) override {
    return reductions_.Run(
        "HcclAllReduce", dtype, op, Check, [&](auto type, auto how) {
          return HcclAllReduce(Input(in), out, count, type, how, queue.comm,
                               queue.stream);
        });
  }
  absl::Status Reduce(Queue queue, const void* in, void* out, size_t count,
                      DType dtype, ReduceOp op, int root) override {
    return reductions_.Run("HcclReduce", dtype, op, Check,
                           [&](auto type, auto how) {
                             return HcclReduce(Input(in), out, count, type, how,
                                               root, queue.comm, queue.stream);
                           });
  }
  absl::Status ReduceScatter(Queue queue, const void* in, void* out,
                             size_t count, DType dtype, ReduceOp op) override {
    return reductions_.Run(
        "HcclReduceScatter", dtype, op, Check, [&](auto type, auto how) {
          return HcclReduceScatter(Input(in), out, count, type, how, queue.comm,
                                   queue.stream);
        });
  }

  absl::Status Broadcast(Queue queue, MutableBytes data, int root) override {
    return Check("HcclBroadcast",
                 HcclBroadcast(data.data(), data.size(), HCCL_DATA_TYPE_UINT8,
                               root, queue.comm, queue.stream));
  }
  absl::Status AllGather(Queue queue, Bytes in, void* out) override {
    return Check("HcclAllGather",
                 HcclAllGather(Input(in.data()), out, in.size(),
                               HCCL_DATA_TYPE_UINT8, queue.comm, queue.stream));
  }

  // HcclSend and HcclRecv would each wait for the other end.
  absl::Status Exchange(Queue queue, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    std::vector<HcclSendRecvItem> items;
    const auto add = [&](HcclSendRecvType way, int peer, Bytes data) {
      items.push_back({.sendRecvType = way,
                       .buf = Input(data.data()),
                       .count = data.size(),
                       .dataType = HCCL_DATA_TYPE_UINT8,
                       .remoteRank = static_cast<uint32_t>(peer)});
    };
    for (const auto& [peer, data] : sends) add(HCCL_SEND, peer, data);
    for (const auto& [peer, data] : receives) add(HCCL_RECV, peer, data);
    return Check("HcclBatchSendRecv",
                 HcclBatchSendRecv(items.data(), items.size(), queue.comm,
                                   queue.stream));
  }

 private:
  const ccl::Reductions<HcclDataType, HcclReduceOp> reductions_ = {
      "HCCL", kTypes, kOps, ExclusionOfChip()};
  std::atomic<bool> table_taken_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ccl::Library>> Load() {
  return std::make_shared<Hccl>();
}

std::string RankTableId(std::string_view path) {
  return absl::StrCat(kTablePrefix, path);
}

}  // namespace weft::hccl
