// For tests: BKCL on the fake runtime. With no reference to go by, it refuses
// what BKCL's public callers avoid: any operator but a sum, a reduction of
// bytes, a null output, and a count that does not fit an int. It reports no
// error in the background.

#include <bkcl.h>

#include <climits>
#include <utility>

#include "weft/testing/fakes/ccl.h"

namespace {

namespace fake = weft::testing::fake;
using fake::Comm;
using weft::DType;

constexpr auto kSum = weft::ReduceOp::kSum;

DType Ours(BKCLDataType type) {
  using enum DType;
  constexpr DType kTypes[] = {kBFloat16, kFloat16, kFloat32,
                              kInt32,    kInt64,   kUint8};
  return kTypes[type - BKCL_BFLOAT16];
}

BKCLResult_t If(bool taken) {
  return taken ? BKCL_SUCCESS : BKCL_INVALID_ARGUMENT;
}

bool Reduces(const void* out, BKCLDataType type, BKCLOp op) {
  return out != nullptr && type != BKCL_UINT8 && op == BKCL_ADD;
}

bool Queue(BKCLContext_t comm, size_t count, XPUStream stream,
           weft::testing::fake::Operation operation) {
  return count <= INT_MAX && Comm::Of(comm).Queue(stream, std::move(operation));
}

}  // namespace

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id) {
  fake::MakeId(id, sizeof(*id));
  return BKCL_SUCCESS;
}

BKCLResult_t bkcl_init_rank(BKCLContext_t* comm, int rank, int size,
                            const BKCLUniqueId* id) {
  void* const made = Comm::Join(fake::NameIn(id, sizeof(*id)), rank, size);
  *comm = static_cast<BKCLContext_t>(made);
  return If(made != nullptr);
}

BKCLResult_t bkcl_comm_user_rank(BKCLContext_t comm, int* rank) {
  *rank = Comm::Of(comm).rank();
  return BKCL_SUCCESS;
}

BKCLResult_t bkcl_comm_count(BKCLContext_t comm, int* size) {
  *size = Comm::Of(comm).size();
  return BKCL_SUCCESS;
}

BKCLResult_t bkcl_destroy_context(BKCLContext_t comm) {
  Comm::Of(comm).Free();
  return BKCL_SUCCESS;
}

BKCLResult_t bkcl_comm_abort(BKCLContext_t comm) {
  Comm::Of(comm).fabric->Abort();
  return bkcl_destroy_context(comm);
}

BKCLResult_t bkcl_group_start() {
  fake::StartGroup();
  return BKCL_SUCCESS;
}

BKCLResult_t bkcl_group_end() { return If(fake::EndGroup()); }

BKCLResult_t bkcl_all_reduce(BKCLContext_t comm, const void* in, void* out,
                             size_t count, BKCLDataType type, BKCLOp op,
                             XPUStream stream) {
  return If(Reduces(out, type, op) &&
            Queue(comm, count, stream,
                  Comm::Of(comm).AllReduce(in, out, count, Ours(type), kSum)));
}

BKCLResult_t bkcl_reduce(BKCLContext_t comm, const void* in, void* out,
                         size_t count, BKCLDataType type, BKCLOp op, int root,
                         XPUStream stream) {
  return If(
      Reduces(out, type, op) &&
      Queue(comm, count, stream,
            Comm::Of(comm).Reduce(in, out, count, Ours(type), kSum, root)));
}

BKCLResult_t bkcl_reduce_scatter(BKCLContext_t comm, const void* in, void* out,
                                 size_t count, BKCLDataType type, BKCLOp op,
                                 XPUStream stream) {
  return If(
      Reduces(out, type, op) &&
      Queue(comm, count, stream,
            Comm::Of(comm).ReduceScatter(in, out, count, Ours(type), kSum)));
}

BKCLResult_t bkcl_broadcast(BKCLContext_t comm, const void* in, void* out,
                            size_t count, BKCLDataType type, int root,
                            XPUStream stream) {
  return If(Queue(comm, count, stream,
                  Comm::Of(comm).Broadcast(in, out, count, Ours(type), root)));
}

BKCLResult_t bkcl_all_gather(BKCLContext_t comm, const void* in, size_t count,
                             void* out, BKCLDataType type, XPUStream stream) {
  return If(Queue(comm, count, stream,
                  Comm::Of(comm).AllGather(in, out, count, Ours(type))));
}

BKCLResult_t bkcl_send(BKCLContext_t comm, const void* in, size_t count,
                       int peer, BKCLDataType type, XPUStream stream) {
  return If(
      Queue(comm, count, stream, Comm::Send(in, count, Ours(type), peer)));
}

BKCLResult_t bkcl_recv(BKCLContext_t comm, void* out, size_t count, int peer,
                       BKCLDataType type, XPUStream stream) {
  return If(
      Queue(comm, count, stream, Comm::Receive(out, count, Ours(type), peer)));
}
