#include "weft/testing/fakes/nccl.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/strings/string_view.h"
#include "weft/process_group/ccl/nccl/abi.h"

namespace weft::testing {
namespace {

using fake::Comm;
using fake::Operation;
using nccl::Op;
using nccl::Result;
using nccl::Type;
using nccl::UniqueId;

thread_local int version_code = 22907;

// NCCL tells GPUs apart by host and PCI bus id, which MIG slices share. It
// reads the host's id once in a process.
size_t IdentityOf(int gpu) {
  static const size_t host = std::hash<std::string_view>()(
      absl::NullSafeStringView(std::getenv("NCCL_HOSTID")));
  return host + std::min(gpu, fake::kGpus - 2);
}

// By NCCL's numbers, and so apart from the adapter's own mapping.
DType Ours(Type type) {
  using enum DType;
  constexpr DType kTypes[] = {kInt8,   kUint8,   kInt32,   kUint32,  kInt64,
                              kUint64, kFloat16, kFloat32, kFloat64, kBFloat16};
  return kTypes[static_cast<int>(type)];
}

ReduceOp Ours(Op op) {
  using enum ReduceOp;
  constexpr ReduceOp kOps[] = {kSum, kProduct, kMax, kMin, kAvg};
  return kOps[static_cast<int>(op)];
}

Result Add(const char* function, void* comm, void* stream,
           Operation operation) {
  {
    const std::lock_guard lock(Comm::Of(comm).mutex);
    ++Comm::Of(comm).calls[function];
    if (Comm::Of(comm).failing == function) {
      Comm::Of(comm).failing.clear();
      fake::SpoilGroup();
      return Result::kInternalError;
    }
  }
  return Comm::Of(comm).Queue(stream, std::move(operation))
             ? Result::kSuccess
             : Result::kInvalidUsage;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

Result ncclGetVersion(int* version) {
  *version = version_code;
  return Result::kSuccess;
}

const char* ncclGetErrorString(Result result) {
  return result == Result::kRemoteError ? "remote error" : "the fake refused";
}

Result ncclGetUniqueId(UniqueId* id) {
  fake::MakeId(id, sizeof(*id));
  return Result::kSuccess;
}

Result ncclCommInitRank(void** comm, int size, UniqueId id, int rank) {
  *comm = Comm::Join(fake::NameIn(&id, sizeof(id)), rank, size);
  if (*comm == nullptr) return Result::kSystemError;
  Comm& made = Comm::Of(*comm);
  if (!made.fabric->Shares(IdentityOf(made.gpu))) return Result::kSuccess;
  made.Free();
  return Result::kInvalidUsage;
}

Result ncclCommCount(void* comm, int* size) {
  *size = Comm::Of(comm).size();
  return Result::kSuccess;
}

Result ncclCommUserRank(void* comm, int* rank) {
  *rank = Comm::Of(comm).rank();
  return Result::kSuccess;
}

Result ncclCommGetAsyncError(void* comm, Result* error) {
  *error =
      Comm::Of(comm).fabric->lost() ? Result::kRemoteError : Result::kSuccess;
  return Result::kSuccess;
}

Result ncclCommAbort(void* comm) {
  Comm::Of(comm).fabric->Abort();
  Comm::Of(comm).Free();
  return Result::kSuccess;
}

// Whatever is still queued is lost, as a real library's memory would be.
Result ncclCommDestroy(void* comm) { return ncclCommAbort(comm); }

Result ncclGroupStart() {
  fake::StartGroup();
  return Result::kSuccess;
}

Result ncclGroupEnd() {
  return fake::EndGroup() ? Result::kSuccess : Result::kInvalidUsage;
}

Result ncclAllReduce(const void* in, void* out, size_t count, Type type, Op op,
                     void* comm, void* stream) {
  return Add(__func__, comm, stream,
             Comm::Of(comm).AllReduce(in, out, count, Ours(type), Ours(op)));
}

Result ncclReduce(const void* in, void* out, size_t count, Type type, Op op,
                  int root, void* comm, void* stream) {
  return Add(__func__, comm, stream,
             Comm::Of(comm).Reduce(in, out, count, Ours(type), Ours(op), root));
}

Result ncclReduceScatter(const void* in, void* out, size_t count, Type type,
                         Op op, void* comm, void* stream) {
  return Add(
      __func__, comm, stream,
      Comm::Of(comm).ReduceScatter(in, out, count, Ours(type), Ours(op)));
}

Result ncclBroadcast(const void* in, void* out, size_t count, Type type,
                     int root, void* comm, void* stream) {
  return Add(__func__, comm, stream,
             Comm::Of(comm).Broadcast(in, out, count, Ours(type), root));
}

Result ncclAllGather(const void* in, void* out, size_t count, Type type,
                     void* comm, void* stream) {
  return Add(__func__, comm, stream,
             Comm::Of(comm).AllGather(in, out, count, Ours(type)));
}

Result ncclSend(const void* in, size_t count, Type type, int peer, void* comm,
                void* stream) {
  return Add(__func__, comm, stream, Comm::Send(in, count, Ours(type), peer));
}

Result ncclRecv(void* out, size_t count, Type type, int peer, void* comm,
                void* stream) {
  return Add(__func__, comm, stream,
             Comm::Receive(out, count, Ours(type), peer));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

namespace fake {

void SetVersion(int code) { version_code = code; }

void FailNext(void* comm, std::string function) {
  const std::lock_guard lock(Comm::Of(comm).mutex);
  Comm::Of(comm).failing = std::move(function);
}

int Calls(void* comm, const std::string& function) {
  const std::lock_guard lock(Comm::Of(comm).mutex);
  return Comm::Of(comm).calls[function];
}

void LoseLink(void* comm) { Comm::Of(comm).fabric->LoseLink(); }

}  // namespace fake
}  // namespace weft::testing
