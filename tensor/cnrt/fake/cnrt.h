// For tests: the names of CNRT that Weft uses. The numbers are not CNRT's.

#ifndef WEFT_TENSOR_CNRT_FAKE_CNRT_H_
#define WEFT_TENSOR_CNRT_FAKE_CNRT_H_

#include <cstddef>

using cnrtQueue_t = struct FakeQueue*;
using cnrtNotifier_t = struct FakeNotifier*;

enum cnrtRet_t {
  cnrtSuccess = 50,
  cnrtErrorArgsInvalid,
  cnrtErrorBusy,
  cnrtErrorNoDevice,
  cnrtErrorNoMem,
  cnrtErrorNotReady,
};
enum cnrtMemTransDir_t {
  cnrtMemcpyDevToDev = 60,
  cnrtMemcpyDevToHost,
  cnrtMemcpyHostToDev,
};
enum cnrtMemType_t { cnrtMemTypeDevice, cnrtMemTypeHost };
enum { CNRT_NOTIFIER_DISABLE_TIMING_ALL = 65 };
struct cnrtPointerAttributes_t {
  cnrtMemType_t type;
};

const char* cnrtGetErrorStr(cnrtRet_t result);
cnrtRet_t cnrtGetLastError();
cnrtRet_t cnrtGetDeviceCount(unsigned* count);
cnrtRet_t cnrtGetDevice(int* index);
cnrtRet_t cnrtSetDevice(int index);
cnrtRet_t cnrtDeviceGetPCIBusId(char* id, int room, int index);
cnrtRet_t cnrtMalloc(void** data, size_t bytes);
cnrtRet_t cnrtFree(void* data);
cnrtRet_t cnrtHostMalloc(void** data, size_t bytes);
cnrtRet_t cnrtFreeHost(void* data);
cnrtRet_t cnrtPointerGetAttributes(cnrtPointerAttributes_t* found,
                                   const void* data);
cnrtRet_t cnrtQueueCreate(cnrtQueue_t* queue);
cnrtRet_t cnrtQueueDestroy(cnrtQueue_t queue);
cnrtRet_t cnrtQueueSync(cnrtQueue_t queue);
cnrtRet_t cnrtMemcpyAsync_V2(void* to, void* from, size_t bytes,
                             cnrtQueue_t queue, cnrtMemTransDir_t way);
cnrtRet_t cnrtNotifierCreateWithFlags(cnrtNotifier_t* notifier, unsigned flags);
cnrtRet_t cnrtPlaceNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue);
cnrtRet_t cnrtQueryNotifier(cnrtNotifier_t notifier);
cnrtRet_t cnrtQueueWaitNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue,
                                unsigned flags);

#endif  // WEFT_TENSOR_CNRT_FAKE_CNRT_H_
