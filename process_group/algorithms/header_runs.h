// A sequence of call headers as it travels between ranks.
//
// Neighbours that are equal and have no payload make a run, which is written as
// one header and a count. So the headers of ranks that agree take 64 bytes,
// however many they are, and any that differ are still there to be named. No
// sequence is longer than its headers would be one by one.

#ifndef WEFT_PROCESS_GROUP_ALGORITHMS_HEADER_RUNS_H_
#define WEFT_PROCESS_GROUP_ALGORITHMS_HEADER_RUNS_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"

namespace weft {

struct HeaderRun {
  CallHeader header;
  int length = 1;
};

// Takes `count` headers off the front of `message`, which their payloads point
// into, and visits them a run at a time. The last run may be cut short.
absl::Status TakeRuns(Bytes& message, int count,
                      absl::FunctionRef<void(const HeaderRun&)> visit);

class HeaderWriter {
 public:
  explicit HeaderWriter(std::byte* to) : begin_(to), end_(to) {}

  // Returns the header as it was written. The run may have been taken from
  // further on in the same memory.
  CallHeader Append(const HeaderRun& run);

  Bytes written() const { return Bytes(begin_, end_ - begin_); }

 private:
  std::byte* const begin_;
  std::byte* end_;
  HeaderRun last_ = {.length = 0};
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_ALGORITHMS_HEADER_RUNS_H_
