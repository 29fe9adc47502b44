// Holds abi.h to CUDA's own header, and the poison kernel to its assembler.

#include "weft/tensor/cuda/abi.h"

#include <cuda.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "weft/tensor/cuda/poison_kernel.h"

namespace weft::cuda {
namespace {

constexpr bool Same(auto ours, auto theirs) {
  return sizeof(ours) == sizeof(theirs) &&
         static_cast<int64_t>(ours) == static_cast<int64_t>(theirs);
}

static_assert(Same(Result::kSuccess, CUDA_SUCCESS));
static_assert(Same(Result::kInvalidValue, CUDA_ERROR_INVALID_VALUE));
static_assert(Same(Result::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(Same(Result::kNotInitialized, CUDA_ERROR_NOT_INITIALIZED));
static_assert(Same(Result::kStubLibrary, CUDA_ERROR_STUB_LIBRARY));
static_assert(Same(Result::kNoDevice, CUDA_ERROR_NO_DEVICE));
static_assert(Same(Result::kInvalidDevice, CUDA_ERROR_INVALID_DEVICE));
static_assert(Same(Result::kInvalidContext, CUDA_ERROR_INVALID_CONTEXT));
static_assert(Same(Result::kInvalidHandle, CUDA_ERROR_INVALID_HANDLE));
static_assert(Same(Result::kIllegalState, CUDA_ERROR_ILLEGAL_STATE));
static_assert(Same(Result::kNotFound, CUDA_ERROR_NOT_FOUND));
static_assert(Same(Result::kNotReady, CUDA_ERROR_NOT_READY));
static_assert(Same(Result::kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(Same(Result::kAssert, CUDA_ERROR_ASSERT));
static_assert(Same(Result::kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED));
static_assert(Same(Result::kNotPermitted, CUDA_ERROR_NOT_PERMITTED));
static_assert(Same(Result::kNotSupported, CUDA_ERROR_NOT_SUPPORTED));
static_assert(Same(Result::kDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH));
static_assert(Same(Result::kCompatNotSupported,
                   CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE));
static_assert(Same(Result::kCaptureUnsupported,
                   CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
static_assert(Same(Result::kCaptureInvalidated,
                   CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
static_assert(Same(Result::kCaptureIsolation,
                   CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
static_assert(Same(Result::kCaptureImplicit,
                   CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
static_assert(Same(Result::kCapturedEvent, CUDA_ERROR_CAPTURED_EVENT));
static_assert(Same(MemoryType::kHost, CU_MEMORYTYPE_HOST));
static_assert(Same(MemoryType::kDevice, CU_MEMORYTYPE_DEVICE));
static_assert(Same(PointerAttribute::kMemoryType,
                   CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
static_assert(Same(CaptureStatus::kNone, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(Same(CaptureStatus::kActive, CU_STREAM_CAPTURE_STATUS_ACTIVE));
static_assert(Same(CaptureStatus::kInvalidated,
                   CU_STREAM_CAPTURE_STATUS_INVALIDATED));
static_assert(Same(CaptureMode::kGlobal, CU_STREAM_CAPTURE_MODE_GLOBAL));
static_assert(Same(CaptureMode::kThreadLocal,
                   CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
static_assert(Same(CaptureMode::kRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(Same(kStreamNonBlocking, CU_STREAM_NON_BLOCKING));
static_assert(Same(kEventDisableTiming, CU_EVENT_DISABLE_TIMING));
static_assert(Same(kHostPortable, CU_MEMHOSTALLOC_PORTABLE));
static_assert(Same(kHostMapped, CU_MEMHOSTALLOC_DEVICEMAP));

// How a value is passed: the size of an integer, or of an address and of what
// it points to if the driver writes that.
template <typename T>
constexpr size_t Passing() {
  if constexpr (std::is_pointer_v<T>) {
    using To = std::remove_pointer_t<T>;
    if constexpr (std::is_scalar_v<To>) return 100 * sizeof(To) + sizeof(T);
  }
  return sizeof(T);
}

template <typename... Ours, typename... Theirs>
constexpr bool Same(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return ((Passing<Ours>() == Passing<Theirs>()) && ...);
}

#define WEFT_TEXT(name) #name
#define WEFT_EXPANDED(name) WEFT_TEXT(name)

// The header's macros give each name its current version.
TEST(AbiTest, EachFunctionHasCudasSymbolAndParameters) {
#define WEFT_CUDA_CHECK(name, version, ...)                   \
  EXPECT_STREQ("cu" #name #version, WEFT_EXPANDED(cu##name)); \
  static_assert(Same(decltype(Driver::name)(), decltype (&cu##name)()));
  WEFT_CUDA_FUNCTIONS(WEFT_CUDA_CHECK)
  EXPECT_EQ(kStreamLegacy, reinterpret_cast<uintptr_t>(CU_STREAM_LEGACY));
  EXPECT_EQ(kStreamPerThread,
            reinterpret_cast<uintptr_t>(CU_STREAM_PER_THREAD));
}

TEST(AbiTest, ThePoisonKernelAssembles) {
  const std::string path = ::testing::TempDir() + "poison.ptx";
  std::ofstream(path) << kPoisonPtx;
  for (const char* const gpu : {"sm_75", "sm_90", "sm_120"}) {
    const std::string command =
        absl::StrCat("\"$PTXAS\" --warning-as-error --entry=", kPoisonName,
                     " -arch=", gpu, " -o /dev/null '", path, "'");
    // NOLINTNEXTLINE(bugprone-command-processor)
    EXPECT_EQ(std::system(command.c_str()), 0) << command;
  }
}

}  // namespace
}  // namespace weft::cuda
