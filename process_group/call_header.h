// What a rank tells the others at the start of every collective.

#ifndef WEFT_PROCESS_GROUP_CALL_HEADER_H_
#define WEFT_PROCESS_GROUP_CALL_HEADER_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/process_group/bytes.h"
#include "weft/tensor/dtype.h"
#include "weft/tensor/reduce.h"

namespace weft {

// The version of everything that ranks exchange: call headers, frames, the
// layout of shared memory and the algorithms' steps. Ranks compare it on
// joining a job.
inline constexpr int kGroupProtocolVersion = 6;

enum class Collective : uint8_t {
  kBarrier,
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kUnnamed,  // What ProcessGroup::Refuse takes the place of.
};

// "all_reduce", "barrier" and so on.
std::string_view Name(Collective collective);

constexpr bool Reduces(Collective collective) {
  return collective == Collective::kAllReduce ||
         collective == Collective::kReduce ||
         collective == Collective::kReduceScatter;
}

enum class Form : uint8_t {
  kEven,     // One tensor, and pieces of one size.
  kUneven,   // One tensor, and a count for each rank.
  kList,     // Many tensors, each with a result of its own.
  kFolded,   // Many inputs with one result.
  kSliced,   // One tensor, and several slices of it for each rank.
  kRefused,  // The rank's arguments were wrong. The payload says how.
};

// Where a rank's data is, and so how it travels.
enum class Place : uint8_t {
  kHost,
  kStaged,  // On an accelerator, and copied through host memory.
  kDevice,  // On an accelerator whose own library carries it.
};

struct Descriptor {
  friend bool operator==(const Descriptor&, const Descriptor&) = default;

  Collective collective = Collective::kBarrier;
  Form form = Form::kEven;
  DType dtype = DType::kUint8;
  ReduceOp op = ReduceOp::kSum;
  int32_t root : 24 = 0;  // For kSliced, the slices for each rank.
  Place place : 8 = Place::kHost;
  // The elements in a piece: what one rank has for one other. For kUneven, the
  // longest piece that this rank sends or receives. For kSliced, a row.
  int64_t count = 0;
  // For kUneven, kSliced and kList, a digest of the sizes (see agreement.h).
  // For kFolded, the number of inputs.
  uint64_t digest = 0;
};
static_assert(sizeof(Descriptor) == 24, "it shares a cache line with data");

// A descriptor, and the small payload that goes inline with it.
struct CallHeader {
  Descriptor descriptor;
  Bytes payload;
};

// The room that a call header with this much payload takes in a message.
constexpr size_t EncodedSize(size_t payload_size) {
  return sizeof(Descriptor) + sizeof(uint64_t) + payload_size;
}

// Writes a call header at `to`, and returns the end of what it wrote.
std::byte* Encode(const CallHeader& header, std::byte* to);

// Takes a call header off the front of `message`, which its payload points
// into.
absl::StatusOr<CallHeader> Decode(Bytes& message);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CALL_HEADER_H_
