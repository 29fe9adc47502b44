#include "weft/testing/fakes/ccl.h"

#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "weft/net/token.h"

namespace weft::testing::fake {
namespace {

constexpr size_t kNameSize = 32;

struct Group {
  int depth = 0;
  bool spoilt = false;
  std::shared_ptr<Fabric> fabric;
  void* stream = nullptr;
  std::vector<Operation> operations;
};
thread_local Group group;

std::atomic<int> live = 0;

// Piece `index` of those of `count` elements that lie from `base` on.
MutableBytes Piece(const void* base, size_t count, DType dtype,
                   size_t index = 0) {
  const size_t size = count * SizeOf(dtype);
  return {static_cast<std::byte*>(const_cast<void*>(base)) + index * size,
          size};
}

template <typename PieceOf>
std::vector<Outgoing> ToEach(int size, PieceOf piece) {
  std::vector<Outgoing> sends(size);
  for (int peer = 0; peer < size; ++peer) sends[peer] = {peer, piece(peer)};
  return sends;
}

}  // namespace

void MakeId(void* id, size_t size) {
  std::memset(id, 0, size);
  NewToken().value().copy(static_cast<char*>(id) + size - kNameSize, kNameSize);
}

std::string NameIn(const void* id, size_t size) {
  return {static_cast<const char*>(id) + size - kNameSize, kNameSize};
}

Comm* Comm::Join(const std::string& name, int rank, int size) {
  if (rank < 0 || rank >= size || Current() < 0) return nullptr;
  auto fabric = Fabric::Connect(name, rank, size);
  if (!fabric.ok()) return nullptr;
  ++live;
  return new Comm{*std::move(fabric), Current()};
}

void Comm::Free() {
  delete this;
  --live;
}

Operation Comm::AllReduce(const void* in, void* out, size_t count, DType dtype,
                          ReduceOp op) const {
  return {.sends = ToEach(size(), [&](int) { return Piece(in, count, dtype); }),
          .reduced = Piece(out, count, dtype),
          .reduction = {op, dtype, dtype, size()}};
}

Operation Comm::Reduce(const void* in, void* out, size_t count, DType dtype,
                       ReduceOp op, int root) const {
  return {.sends = {{root, Piece(in, count, dtype)}},
          .reduced = rank() == root ? Piece(out, count, dtype) : MutableBytes(),
          .reduction = {op, dtype, dtype, size()}};
}

Operation Comm::ReduceScatter(const void* in, void* out, size_t count,
                              DType dtype, ReduceOp op) const {
  return {.sends = ToEach(
              size(), [&](int peer) { return Piece(in, count, dtype, peer); }),
          .reduced = Piece(out, count, dtype),
          .reduction = {op, dtype, dtype, size()}};
}

Operation Comm::Broadcast(const void* in, void* out, size_t count, DType dtype,
                          int root) const {
  Operation operation = {.receives = {{root, Piece(out, count, dtype)}}};
  if (rank() == root) {
    operation.sends =
        ToEach(size(), [&](int) { return Piece(in, count, dtype); });
  }
  return operation;
}

Operation Comm::AllGather(const void* in, void* out, size_t count,
                          DType dtype) const {
  Operation operation = {
      .sends = ToEach(size(), [&](int) { return Piece(in, count, dtype); })};
  for (int peer = 0; peer < size(); ++peer) {
    operation.receives.push_back({peer, Piece(out, count, dtype, peer)});
  }
  return operation;
}

Operation Comm::Send(const void* in, size_t count, DType dtype, int peer) {
  return {.sends = {{peer, Piece(in, count, dtype)}}, .point_to_point = true};
}

Operation Comm::Receive(void* out, size_t count, DType dtype, int peer) {
  return {.receives = {{peer, Piece(out, count, dtype)}},
          .point_to_point = true};
}

bool Comm::Queue(void* stream, Operation operation) const {
  cuda::CaptureStatus capture = cuda::CaptureStatus::kNone;
  const bool aligned = reinterpret_cast<uintptr_t>(operation.reduced.data()) %
                           SizeOf(operation.reduction.from) ==
                       0;
  const bool taken = aligned && Current() == gpu &&
                     GetCapture(stream, &capture) == Result::kSuccess &&
                     capture == cuda::CaptureStatus::kNone &&
                     (group.fabric == nullptr ||
                      (group.fabric == fabric && group.stream == stream));
  StartGroup();
  if (!taken) SpoilGroup();
  group.fabric = fabric;
  group.stream = stream;
  group.operations.push_back(std::move(operation));
  return EndGroup() && taken;
}

void StartGroup() { ++group.depth; }
void SpoilGroup() { group.spoilt = group.depth > 0; }
int OpenGroups() { return group.depth; }

bool EndGroup() {
  if (group.depth == 0) return false;
  if (--group.depth > 0) return true;
  Group ended = std::exchange(group, {});
  return !ended.spoilt &&
         (ended.fabric == nullptr ||
          ended.fabric->Launch(ended.stream, std::move(ended.operations)));
}

int LiveCommunicators() { return live; }

}  // namespace weft::testing::fake
