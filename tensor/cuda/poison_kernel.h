// The kernel behind Stream::PoisonUnless(). It is PTX, which the driver
// compiles for whichever GPU it has, so the device needs no toolkit to build.

#ifndef WEFT_TENSOR_CUDA_POISON_KERNEL_H_
#define WEFT_TENSOR_CUDA_POISON_KERNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::cuda {

// Its one parameter.
struct PoisonArguments {
  struct Range {
    std::byte* data;
    uint64_t size;
  };

  const uint64_t* word;
  uint64_t expected;
  uint64_t count;  // Of the ranges that are used.
  std::array<Range, 32> ranges;
};
static_assert(offsetof(PoisonArguments, ranges) == 24 &&
                  sizeof(PoisonArguments) == 536,
              "the PTX has these numbers");

// Nearly every launch only reads the word, so the grid is small.
inline constexpr unsigned kPoisonBlocks = 16;
inline constexpr unsigned kPoisonThreads = 256;

inline constexpr char kPoisonName[] = "weft_poison_unless";
inline constexpr char kPoisonPtx[] = R"ptx(
.version 7.0
.target sm_52
.address_size 64

.visible .entry weft_poison_unless(.param .align 8 .b8 arguments[536])
{
  .reg .pred %done;
  .reg .b16 %ones;
  .reg .u32 %block, %blocks, %thread, %threads;
  .reg .u64 %word, %found, %expected, %left, %range;
  .reg .u64 %first, %stride, %data, %size, %offset, %at;

  // if (*word == expected) return;
  ld.param.u64 %word, [arguments];
  ld.param.u64 %expected, [arguments+8];
  ld.u64 %found, [%word];
  setp.eq.u64 %done, %found, %expected;
  @%done bra END;

  // This thread's place in the grid, and the size of the grid.
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %first, %thread;
  mul.wide.u32 %stride, %blocks, %threads;

  mov.b16 %ones, 255;
  ld.param.u64 %left, [arguments+16];
  mov.u64 %range, arguments;
  add.u64 %range, %range, 24;

NEXT_RANGE:
  setp.eq.u64 %done, %left, 0;
  @%done bra END;
  ld.param.u64 %data, [%range];
  ld.param.u64 %size, [%range+8];
  add.u64 %range, %range, 16;
  sub.u64 %left, %left, 1;
  mov.u64 %offset, %first;

NEXT_BYTE:
  setp.ge.u64 %done, %offset, %size;
  @%done bra NEXT_RANGE;
  add.u64 %at, %data, %offset;
  st.u8 [%at], %ones;
  add.u64 %offset, %offset, %stride;
  bra NEXT_BYTE;

END:
  ret;
}
)ptx";

}  // namespace weft::cuda

#endif  // WEFT_TENSOR_CUDA_POISON_KERNEL_H_
