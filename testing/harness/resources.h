// What a process holds, for tests of leaks and of limits.

#ifndef WEFT_TESTING_HARNESS_RESOURCES_H_
#define WEFT_TESTING_HARNESS_RESOURCES_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace weft::testing {

// Of this process.
int64_t CountDescriptors();

// Those whose names start with `prefix`. Weft's own start with "weft-"; a
// sanitizer and a library may have others.
int CountThreads(std::string_view prefix = "");

// The size in bytes of each of Weft's shared segments that is mapped here.
std::vector<int64_t> SegmentSizes();

// What glibc's allocator has handed out. The sanitizers replace it.
int64_t HeapBytes();

// The most memory that has been resident at once in the process `pid`.
int64_t PeakResidentBytes(pid_t pid);

// While it lives, this process can open no descriptor numbered `limit` or more.
class DescriptorLimit {
 public:
  explicit DescriptorLimit(int limit);
  DescriptorLimit(const DescriptorLimit&) = delete;
  ~DescriptorLimit();

  // The limit that leaves room for only `count` more descriptors.
  static int WithRoomFor(int count);

 private:
  rlimit before_ = {};
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_RESOURCES_H_
