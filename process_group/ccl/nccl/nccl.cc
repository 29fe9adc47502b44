#include "weft/process_group/ccl/nccl/nccl.h"

#include <dlfcn.h>

#include <cstdlib>
#include <functional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/process_group/ccl/adapter.h"
#include "weft/process_group/ccl/nccl/abi.h"

namespace weft::nccl {
namespace {

// How one of the two libraries with this interface is called and found.
struct Flavor {
  std::string_view name;
  std::string_view title;
  const char* file;
  const char* variable;
};

constexpr Flavor kNccl = {"nccl", "NCCL", "libnccl.so.2", "WEFT_NCCL_LIBRARY"};
constexpr Flavor kRccl = {"rccl", "RCCL", "librccl.so.1", "WEFT_RCCL_LIBRARY"};

constexpr std::pair<DType, Type> kTypes[] = {
    {DType::kInt8, Type::kInt8},       {DType::kUint8, Type::kUint8},
    {DType::kInt32, Type::kInt32},     {DType::kUint32, Type::kUint32},
    {DType::kInt64, Type::kInt64},     {DType::kUint64, Type::kUint64},
    {DType::kFloat16, Type::kFloat16}, {DType::kBFloat16, Type::kBFloat16},
    {DType::kFloat32, Type::kFloat32}, {DType::kFloat64, Type::kFloat64},
};

constexpr std::pair<ReduceOp, Op> kOps[] = {
    {ReduceOp::kSum, Op::kSum}, {ReduceOp::kProduct, Op::kProduct},
    {ReduceOp::kMin, Op::kMin}, {ReduceOp::kMax, Op::kMax},
    {ReduceOp::kAvg, Op::kAvg},
};

// NCCL's average of integers can overflow before it divides.
bool Excludes(DType dtype, ReduceOp op) {
  return op == ReduceOp::kAvg && !IsFloating(dtype);
}

class Nccl final : public ccl::Library {
 public:
  Nccl(const Flavor& flavor, const Functions& functions)
      : flavor_(flavor), nccl_(functions) {}

  std::string_view name() const override { return flavor_.name; }

  absl::StatusOr<std::string> NewId() override {
    UniqueId id = {};
    WEFT_RETURN_IF_ERROR(Check("ncclGetUniqueId", nccl_.GetUniqueId(&id)));
    return ccl::IdToBytes(id);
  }

  absl::StatusOr<void*> Connect(std::string_view bytes, Seat seat) override {
    WEFT_ASSIGN_OR_RETURN(const UniqueId id,
                          ccl::IdFromBytes<UniqueId>(flavor_.title, bytes));
    void* comm = nullptr;
    WEFT_RETURN_IF_ERROR(
        Check("ncclCommInitRank",
              nccl_.CommInitRank(&comm, seat.size, id, seat.rank)));
    return comm;
  }

  absl::StatusOr<Seat> SeatOf(void* comm) override {
    Seat seat;
    WEFT_RETURN_IF_ERROR(
        Check("ncclCommUserRank", nccl_.CommUserRank(comm, &seat.rank)));
    WEFT_RETURN_IF_ERROR(
        Check("ncclCommCount", nccl_.CommCount(comm, &seat.size)));
    return seat;
  }

  absl::Status Poll(void* comm) override {
    Result result = Result::kSuccess;
    WEFT_RETURN_IF_ERROR(
        Check("ncclCommGetAsyncError", nccl_.CommGetAsyncError(comm, &result)));
    return result == Result::kInProgress
               ? absl::OkStatus()
               : Check("a call on the device", result);
  }

  absl::Status Destroy(void* comm) override {
    return Check("ncclCommDestroy", nccl_.CommDestroy(comm));
  }
  absl::Status Abort(void* comm) override {
    return Check("ncclCommAbort", nccl_.CommAbort(comm));
  }
  absl::Status StartGroup() override {
    return Check("ncclGroupStart", nccl_.GroupStart());
  }
  absl::Status EndGroup() override {
    return Check("ncclGroupEnd", nccl_.GroupEnd());
  }

  bool CanReduce(DType dtype, ReduceOp op) const override {
    return reductions_.Has(dtype, op);
  }

  absl::Status AllReduce(Queue queue, const void* in, void* out, size_t count,
                         DType dtype, ReduceOp op) override {
    return Reducing("ncclAllReduce", dtype, op, [&](Type type, Op how) {
      return nccl_.AllReduce(in, out, count, type, how, queue.comm,
                             queue.stream);
    });
  }
  absl::Status Reduce(Queue queue, const void* in, void* out, size_t count,
                      DType dtype, ReduceOp op, int root) override {
    return Reducing("ncclReduce", dtype, op, [&](Type type, Op how) {
      return nccl_.Reduce(in, out, count, type, how, root, queue.comm,
                          queue.stream);
    });
  }
  absl::Status ReduceScatter(Queue queue, const void* in, void* out,
                             size_t count, DType dtype, ReduceOp op) override {
    return Reducing("ncclReduceScatter", dtype, op, [&](Type type, Op how) {
      return nccl_.ReduceScatter(in, out, count, type, how, queue.comm,
                                 queue.stream);
    });
  }

  absl::Status Broadcast(Queue queue, MutableBytes data, int root) override {
    return Check("ncclBroadcast",
                 nccl_.Broadcast(data.data(), data.data(), data.size(),
                                 Type::kUint8, root, queue.comm, queue.stream));
  }
  absl::Status AllGather(Queue queue, Bytes in, void* out) override {
    return Check("ncclAllGather",
                 nccl_.AllGather(in.data(), out, in.size(), Type::kUint8,
                                 queue.comm, queue.stream));
  }

  absl::Status Exchange(Queue queue, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    return ccl::ExchangeInGroup(
        sends, receives, [&] { return StartGroup(); },
        [&](const Outgoing& out) {
          return Check("ncclSend", nccl_.Send(out.data.data(), out.data.size(),
                                              Type::kUint8, out.peer,
                                              queue.comm, queue.stream));
        },
        [&](const Incoming& in) {
          return Check("ncclRecv",
                       nccl_.Recv(in.data.data(), in.data.size(), Type::kUint8,
                                  in.peer, queue.comm, queue.stream));
        },
        [&] { return EndGroup(); });
  }

 private:
  absl::Status Check(const char* call, Result result) const {
    if (result == Result::kSuccess) return absl::OkStatus();
    if (result == Result::kInProgress) {
      return absl::FailedPreconditionError(
          absl::StrCat(call,
                       " did not block; Weft needs blocking communicators, so "
                       "unset NCCL_COMM_BLOCKING"));
    }
    // These two are how a peer's death shows.
    const bool lost =
        result == Result::kRemoteError || result == Result::kSystemError;
    return {lost ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
            absl::StrCat(call, " failed: ", nccl_.GetErrorString(result),
                         "; NCCL_DEBUG=WARN shows more")};
  }

  template <typename Call>
  absl::Status Reducing(const char* call, DType dtype, ReduceOp op,
                        Call reduce) const {
    return reductions_.Run(call, dtype, op, std::bind_front(&Nccl::Check, this),
                           reduce);
  }

  const Flavor flavor_;
  const Functions nccl_;
  const ccl::Reductions<Type, Op> reductions_ = {flavor_.title, kTypes, kOps,
                                                 Excludes};
};

// Before 2.9 the minor number had one digit.
std::string FormatVersion(int code) {
  const int major = code < 10000 ? 1000 : 10000;
  return absl::StrCat(code / major, ".", code % major / 100, ".", code % 100);
}

std::string PathOf(const Flavor& flavor) {
  const std::string path = GetVariable(flavor.variable);
  return path.empty() ? flavor.file : path;
}

absl::StatusOr<std::shared_ptr<ccl::Library>> Open(const Flavor& flavor,
                                                   const std::string& path) {
  void* const file =
      dlopen(path.empty() ? nullptr : path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (file == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot load ", flavor.title, ": ", dlerror(), "; put ", flavor.file,
        " on LD_LIBRARY_PATH, or its path in ", flavor.variable));
  }

  Functions functions;
  const char* missing = nullptr;
  const auto find = [&]<typename Pointer>(const char* name, Pointer& function) {
    function = reinterpret_cast<Pointer>(dlsym(file, name));
    if (function == nullptr && missing == nullptr) missing = name;
  };
#define WEFT_NCCL_FIND(name, ...) find("nccl" #name, functions.name);
  WEFT_NCCL_FUNCTIONS(WEFT_NCCL_FIND)
#undef WEFT_NCCL_FIND

  int version = 0;
  if (functions.GetVersion != nullptr &&
      functions.GetVersion(&version) == Result::kSuccess &&
      (version < kOldestVersion || version >= 30000)) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, " is ", flavor.title, " ", FormatVersion(version),
        "; Weft needs ", FormatVersion(kOldestVersion), " or a later 2.x"));
  }
  if (missing != nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(path, " is not ", flavor.title, ": it has no ", missing));
  }
  return std::make_shared<Nccl>(flavor, functions);
}

}  // namespace

absl::StatusOr<std::shared_ptr<ccl::Library>> Load() {
  return Open(kNccl, PathOf(kNccl));
}
absl::StatusOr<std::shared_ptr<ccl::Library>> LoadRccl() {
  return Open(kRccl, PathOf(kRccl));
}

absl::StatusOr<std::shared_ptr<ccl::Library>> Load(const std::string& path) {
  return Open(kNccl, path);
}
absl::StatusOr<std::shared_ptr<ccl::Library>> LoadRccl(
    const std::string& path) {
  return Open(kRccl, path);
}

}  // namespace weft::nccl
