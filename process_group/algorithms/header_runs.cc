#include "weft/process_group/algorithms/header_runs.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "weft/base/status_macros.h"

namespace weft {
namespace {

// Follows the header of a run of two or more. No call has such a descriptor,
// since only a refusal is unnamed.
constexpr Descriptor LengthRecord(int64_t length) {
  return {.collective = Collective::kUnnamed, .count = length};
}

}  // namespace

// What follows the last header is not looked at, since it may be stale.
absl::Status TakeRuns(Bytes& message, int count,
                      absl::FunctionRef<void(const HeaderRun&)> visit) {
  while (count > 0) {
    WEFT_ASSIGN_OR_RETURN(const CallHeader header, Decode(message));
    HeaderRun run = {header};
    if (count > 1 && header.payload.empty()) {
      Bytes rest = message;
      WEFT_ASSIGN_OR_RETURN(const CallHeader next, Decode(rest));
      const int64_t length = next.descriptor.count;
      if (next.descriptor == LengthRecord(length)) {
        if (length < 2) {
          return absl::DataLossError("a peer sent a malformed run of headers");
        }
        run.length = static_cast<int>(std::min<int64_t>(length, count));
        message = rest;
      }
    }
    count -= run.length;
    visit(run);
  }
  return absl::OkStatus();
}

CallHeader HeaderWriter::Append(const HeaderRun& run) {
  const auto& [descriptor, payload] = run.header;
  if (last_.length > 0 && payload.empty() && last_.header.payload.empty() &&
      descriptor == last_.header.descriptor) {
    if (last_.length > 1) end_ -= EncodedSize(0);
    last_.length += run.length;
  } else {
    std::byte* const place = end_ + EncodedSize(0);
    if (!payload.empty() && payload.data() != place) {
      std::memmove(place, payload.data(), payload.size());
    }
    last_ = {{descriptor, {place, payload.size()}}, run.length};
    end_ = Encode(last_.header, end_);
  }
  if (last_.length > 1) end_ = Encode({LengthRecord(last_.length)}, end_);
  return last_.header;
}

}  // namespace weft
