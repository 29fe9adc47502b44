// For tests: CNRT on the fake runtime. Like CNRT, it answers a question about
// pageable memory with an error.

#include <cnrt.h>

#include <cstdio>

#include "weft/testing/fakes/runtime.h"

namespace fake = weft::testing::fake;
using enum fake::Memory;

namespace {

cnrtRet_t Code(fake::Result result) {
  if (result == fake::Result::kSuccess) return cnrtSuccess;
  if (result == fake::Result::kNotReady) return cnrtErrorNotReady;
  return result == fake::Result::kOutOfMemory ? cnrtErrorNoMem
                                              : cnrtErrorArgsInvalid;
}

}  // namespace

const char* cnrtGetErrorStr(cnrtRet_t /*result*/) { return "the fake refused"; }
cnrtRet_t cnrtGetLastError() { return cnrtSuccess; }

cnrtRet_t cnrtGetDeviceCount(unsigned* count) {
  *count = fake::Count();
  return *count == 0 ? cnrtErrorNoDevice : cnrtSuccess;
}
cnrtRet_t cnrtGetDevice(int* index) {
  *index = fake::CurrentOrFirst();
  return cnrtSuccess;
}
cnrtRet_t cnrtSetDevice(int index) { return Code(fake::Select(index)); }
cnrtRet_t cnrtDeviceGetPCIBusId(char* id, int room, int index) {
  std::snprintf(id, room, "0000:%02x:00.0", index);
  return cnrtSuccess;
}

cnrtRet_t cnrtMalloc(void** data, size_t bytes) {
  return Code(fake::Allocate(kDevice, data, bytes));
}
cnrtRet_t cnrtFree(void* data) { return Code(fake::Free(kDevice, data)); }
cnrtRet_t cnrtHostMalloc(void** data, size_t bytes) {
  return Code(fake::Allocate(kPinned, data, bytes));
}
cnrtRet_t cnrtFreeHost(void* data) { return Code(fake::Free(kPinned, data)); }
cnrtRet_t cnrtPointerGetAttributes(cnrtPointerAttributes_t* found,
                                   const void* data) {
  const fake::Memory kind = fake::KindOf(data);
  found->type = kind == kPinned ? cnrtMemTypeHost : cnrtMemTypeDevice;
  return kind == kPageable ? cnrtErrorArgsInvalid : cnrtSuccess;
}

cnrtRet_t cnrtQueueCreate(cnrtQueue_t* queue) {
  void* made = nullptr;
  const fake::Result result = fake::CreateStream(&made);
  *queue = static_cast<cnrtQueue_t>(made);
  return Code(result);
}
cnrtRet_t cnrtQueueDestroy(cnrtQueue_t queue) {
  return Code(fake::DestroyStream(queue));
}
cnrtRet_t cnrtQueueSync(cnrtQueue_t queue) {
  return Code(fake::Synchronize(queue));
}

cnrtRet_t cnrtMemcpyAsync_V2(void* to, void* from, size_t bytes,
                             cnrtQueue_t queue, cnrtMemTransDir_t way) {
  return Code(fake::Copy(way != cnrtMemcpyHostToDev, way != cnrtMemcpyDevToHost,
                         from, to, bytes, queue));
}

cnrtRet_t cnrtNotifierCreateWithFlags(cnrtNotifier_t* notifier,
                                      unsigned /*flags*/) {
  void* made = nullptr;
  const fake::Result result = fake::CreateEvent(&made);
  *notifier = static_cast<cnrtNotifier_t>(made);
  return Code(result);
}
cnrtRet_t cnrtPlaceNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue) {
  return Code(fake::Record(notifier, queue));
}
cnrtRet_t cnrtQueryNotifier(cnrtNotifier_t notifier) {
  return Code(fake::Query(notifier));
}
cnrtRet_t cnrtQueueWaitNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue,
                                unsigned flags) {
  return flags == 0 ? Code(fake::WaitFor(notifier, queue))
                    : cnrtErrorArgsInvalid;
}
