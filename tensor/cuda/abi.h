// The part of the CUDA driver's binary interface that Weft calls. All of it is
// in every driver since CUDA 11, and stating it here lets the device build and
// be tested without a toolkit. abi_test.cc holds it to the real header.

#ifndef WEFT_TENSOR_CUDA_ABI_H_
#define WEFT_TENSOR_CUDA_ABI_H_

#include <cstddef>
#include <cstdint>

namespace weft::cuda {

// NOLINTBEGIN(performance-enum-size): these are C's enums.
enum class Result : int32_t {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kStubLibrary = 34,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kAssert = 710,
  kLaunchFailed = 719,
  kNotPermitted = 800,
  kNotSupported = 801,
  kDriverMismatch = 803,
  kCompatNotSupported = 804,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
};

enum class MemoryType : int32_t { kUnknown = 0, kHost = 1, kDevice = 2 };
enum class PointerAttribute : int32_t { kMemoryType = 2 };
enum class CaptureStatus : int32_t { kNone = 0, kActive = 1, kInvalidated = 2 };
enum class CaptureMode : int32_t {
  kGlobal = 0,
  kThreadLocal = 1,
  kRelaxed = 2
};
// NOLINTEND(performance-enum-size)

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostPortable = 1;
inline constexpr unsigned kHostMapped = 2;

// Stream handles with a meaning of their own.
inline constexpr uintptr_t kStreamLegacy = 1;
inline constexpr uintptr_t kStreamPerThread = 2;

using HostFunction = void (*)(void*);

// X(name less "cu", version of the symbol, parameters). Each returns a Result.
// Handles are untyped, and device addresses are pointers. Only tests and tools
// call those from DriverGetVersion on.
// clang-format off
#define WEFT_CUDA_FUNCTIONS(X)                                                 \
  X(Init, , unsigned)                                                          \
  X(GetErrorName, , Result, const char**)                                      \
  X(GetErrorString, , Result, const char**)                                    \
  X(DeviceGetCount, , int*)                                                    \
  X(DeviceGet, , int*, int)                                                    \
  X(DeviceGetPCIBusId, , char*, int, int)                                      \
  X(DevicePrimaryCtxRetain, , void**, int)                                     \
  X(CtxGetCurrent, , void**)                                                   \
  X(CtxSetCurrent, , void*)                                                    \
  X(CtxEnablePeerAccess, , void*, unsigned)                                    \
  X(ThreadExchangeStreamCaptureMode, , CaptureMode*)                           \
  X(MemAlloc, _v2, void**, size_t)                                             \
  X(MemFree, _v2, void*)                                                       \
  X(MemHostAlloc, , void**, size_t, unsigned)                                  \
  X(MemFreeHost, , void*)                                                      \
  X(PointerGetAttributes, , unsigned, PointerAttribute*, void**, const void*)  \
  X(MemcpyAsync, , void*, const void*, size_t, void*)                          \
  X(StreamCreate, , void**, unsigned)                                          \
  X(StreamDestroy, _v2, void*)                                                 \
  X(StreamSynchronize, , void*)                                                \
  X(StreamGetCtx, , void*, void**)                                             \
  X(StreamIsCapturing, , void*, CaptureStatus*)                                \
  X(StreamWaitEvent, , void*, void*, unsigned)                                 \
  X(EventCreate, , void**, unsigned)                                           \
  X(EventRecord, , void*, void*)                                               \
  X(EventQuery, , void*)                                                       \
  X(LaunchHostFunc, , void*, HostFunction, void*)                              \
  X(ModuleLoadData, , void**, const void*)                                     \
  X(ModuleGetFunction, , void**, void*, const char*)                           \
  X(LaunchKernel, , void*, unsigned, unsigned, unsigned, unsigned, unsigned,   \
    unsigned, unsigned, void*, void**, void**)                                 \
  X(DriverGetVersion, , int*)                                                  \
  X(DeviceGetName, , char*, int, int)                                          \
  X(StreamBeginCapture, _v2, void*, CaptureMode)                               \
  X(StreamEndCapture, , void*, void**)                                         \
  X(GraphDestroy, , void*)
// clang-format on

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WEFT_CUDA_MEMBER(name, version, ...) \
  Result (*name)(__VA_ARGS__) = nullptr;
  WEFT_CUDA_FUNCTIONS(WEFT_CUDA_MEMBER)
#undef WEFT_CUDA_MEMBER
};

}  // namespace weft::cuda

#endif  // WEFT_TENSOR_CUDA_ABI_H_
