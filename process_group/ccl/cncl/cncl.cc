#include "weft/process_group/ccl/cncl/cncl.h"

#include <cncl.h>
#include <cnrt.h>

#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/ccl/adapter.h"

namespace weft::cncl {
namespace {

// CNCL names more types, but does not say which of them it reduces.
constexpr std::pair<DType, cnclDataType_t> kTypes[] = {
    {DType::kInt32, cnclInt32},
    {DType::kFloat16, cnclFloat16},
    {DType::kBFloat16, cnclBfloat16},
    {DType::kFloat32, cnclFloat32},
};
constexpr std::pair<ReduceOp, cnclReduceOp_t> kOps[] = {
    {ReduceOp::kSum, cnclSum},
    {ReduceOp::kProduct, cnclProd},
    {ReduceOp::kMin, cnclMin},
    {ReduceOp::kMax, cnclMax},
};
constexpr ccl::Reductions<cnclDataType_t, cnclReduceOp_t> kReductions = {
    "CNCL", kTypes, kOps};

absl::Status Check(const char* call, cnclResult_t result) {
  if (result == CNCL_RET_SUCCESS) return absl::OkStatus();
  // These two are how a peer's death shows.
  const bool lost =
      result == CNCL_RET_ASYNC_ERROR || result == CNCL_RET_ERR_SYS_SOCKET;
  return {lost ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", cnclGetErrorStr(result))};
}

cnclComm_t CommOf(void* comm) { return static_cast<cnclComm_t>(comm); }
cnrtQueue_t QueueOf(void* stream) { return static_cast<cnrtQueue_t>(stream); }

absl::Status AddCurrentDevice(std::vector<int>& indices) {
  const cnrtRet_t result = cnrtGetDevice(&indices.emplace_back());
  if (result == cnrtSuccess) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("cnrtGetDevice failed: ", cnrtGetErrorStr(result)));
}

absl::StatusOr<std::vector<void*>> InitComms(std::string_view bytes,
                                             ccl::Library::Seat first,
                                             const std::vector<int>& indices) {
  WEFT_ASSIGN_OR_RETURN(cnclCliqueId id,
                        ccl::IdFromBytes<cnclCliqueId>("CNCL", bytes));
  std::vector<int> ranks(indices.size());
  std::iota(ranks.begin(), ranks.end(), first.rank);
  std::vector<cnclComm_t> comms(indices.size());
  WEFT_RETURN_IF_ERROR(
      Check("cnclInitComms",
            cnclInitComms(comms.data(), static_cast<int>(comms.size()),
                          indices.data(), ranks.data(), first.size, &id)));
  return std::vector<void*>(comms.begin(), comms.end());
}

class Cncl final : public ccl::Library {
 public:
  std::string_view name() const override { return "cncl"; }

  // A process may use an id once, and all must use theirs in one order. Some of
  // CNCL's counts have 32 bits.
  Traits traits() const override {
    return {.max_count = 1 << 30,
            .takes_repeated_peers = false,
            .connects_together = true};
  }

  absl::StatusOr<std::string> NewId() override {
    cnclCliqueId id = {};
    WEFT_RETURN_IF_ERROR(Check("cnclGetCliqueId", cnclGetCliqueId(&id)));
    return ccl::IdToBytes(id);
  }

  absl::StatusOr<void*> Connect(std::string_view id, Seat seat) override {
    std::vector<int> indices;
    WEFT_RETURN_IF_ERROR(AddCurrentDevice(indices));
    WEFT_ASSIGN_OR_RETURN(const auto comms, InitComms(id, seat, indices));
    return comms[0];
  }

  absl::StatusOr<std::vector<void*>> ConnectTogether(
      std::string_view id, Seat first,
      absl::Span<Device* const> devices) override {
    std::vector<int> indices;
    for (Device* const device : devices) {
      WEFT_RETURN_IF_ERROR(
          device->RunAsCurrent([&] { return AddCurrentDevice(indices); }));
    }
    return InitComms(id, first, indices);
  }

  absl::StatusOr<Seat> SeatOf(void* comm) override {
    Seat seat;
    WEFT_RETURN_IF_ERROR(
        Check("cnclGetCommRank", cnclGetCommRank(&seat.rank, CommOf(comm))));
    WEFT_RETURN_IF_ERROR(
        Check("cnclGetCommCount", cnclGetCommCount(&seat.size, CommOf(comm))));
    return seat;
  }

  absl::Status Poll(void* comm) override {
    const cnclResult_t result = cnclGetCommAsyncError(CommOf(comm));
    return result == CNCL_RET_ASYNC_IN_PROGRESS
               ? absl::OkStatus()
               : Check("a call on the device", result);
  }

  absl::Status Destroy(void* comm) override {
    return Check("cnclFreeComm", cnclFreeComm(CommOf(comm)));
  }
  absl::Status Abort(void* comm) override {
    return Check("cnclAbortComm", cnclAbortComm(CommOf(comm)));
  }

  bool CanReduce(DType dtype, ReduceOp op) const override {
    return kReductions.Has(dtype, op);
  }

  absl::Status AllReduce(Queue queue, const void* in, void* out, size_t count,
                         DType dtype, ReduceOp op) override {
    return kReductions.Run(
        "cnclAllReduce", dtype, op, Check, [&](auto type, auto how) {
          return cnclAllReduce(in, out, count, type, how, CommOf(queue.comm),
                               QueueOf(queue.stream));
        });
  }
  absl::Status Reduce(Queue queue, const void* in, void* out, size_t count,
                      DType dtype, ReduceOp op, int root) override {
    return kReductions.Run(
        "cnclReduce", dtype, op, Check, [&](auto type, auto how) {
          return cnclReduce(in, out, count, type, how, root, CommOf(queue.comm),
                            QueueOf(queue.stream));
        });
  }
  absl::Status ReduceScatter(Queue queue, const void* in, void* out,
                             size_t count, DType dtype, ReduceOp op) override {
    return kReductions.Run(
        "cnclReduceScatter", dtype, op, Check, [&](auto type, auto how) {
          return cnclReduceScatter(in, out, count, type, how,
                                   CommOf(queue.comm), QueueOf(queue.stream));
        });
  }

  absl::Status Broadcast(Queue queue, MutableBytes data, int root) override {
    return Check(
        "cnclBroadcast",
        cnclBroadcast(data.data(), data.data(), data.size(), cnclUint8, root,
                      CommOf(queue.comm), QueueOf(queue.stream)));
  }
  absl::Status AllGather(Queue queue, Bytes in, void* out) override {
    return Check("cnclAllGather",
                 cnclAllGather(in.data(), out, in.size(), cnclUint8,
                               CommOf(queue.comm), QueueOf(queue.stream)));
  }

  absl::Status Exchange(Queue queue, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    return ccl::ExchangeInGroup(
        sends, receives,
        [] { return Check("cnclGroupStart", cnclGroupStart()); },
        [&](const Outgoing& out) {
          return Check("cnclSend",
                       cnclSend(const_cast<std::byte*>(out.data.data()),
                                out.data.size(), cnclUint8, out.peer,
                                CommOf(queue.comm), QueueOf(queue.stream)));
        },
        [&](const Incoming& in) {
          return Check(
              "cnclRecv",
              cnclRecv(in.data.data(), in.data.size(), cnclUint8, in.peer,
                       CommOf(queue.comm), QueueOf(queue.stream)));
        },
        [] { return Check("cnclGroupEnd", cnclGroupEnd()); });
  }
};

}  // namespace

absl::StatusOr<std::shared_ptr<ccl::Library>> Load() {
  return std::make_shared<Cncl>();
}

}  // namespace weft::cncl
