#include "weft/testing/harness/resources.h"

#include <fcntl.h>
#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

namespace weft::testing {

using std::filesystem::directory_iterator;

int64_t CountDescriptors() {
  return std::distance(directory_iterator("/proc/self/fd"), {});
}

int CountThreads(std::string_view prefix) {
  int count = 0;
  for (const auto& task : directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name.starts_with(prefix)) ++count;
  }
  return count;
}

std::vector<int64_t> SegmentSizes() {
  std::vector<int64_t> sizes;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:weft") == std::string::npos) continue;
    size_t dash = 0;
    const int64_t start = std::stoll(line, &dash, 16);
    sizes.push_back(std::stoll(line.substr(dash + 1), nullptr, 16) - start);
  }
  return sizes;
}

int64_t HeapBytes() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = mallinfo2();
#else
  const auto heap = mallinfo();
#endif
  const size_t bytes = heap.uordblks + heap.hblkhd;
  return static_cast<int64_t>(bytes);
}

int64_t PeakResidentBytes(pid_t pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> word) return std::stoll(word) << 10;
  }
  throw std::runtime_error("the process has ended");
}

DescriptorLimit::DescriptorLimit(int limit) {
  getrlimit(RLIMIT_NOFILE, &before_);
  const rlimit lower = {static_cast<rlim_t>(limit), before_.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &lower) != 0) {
    throw std::runtime_error("the limit on descriptors cannot be set");
  }
}

DescriptorLimit::~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

int DescriptorLimit::WithRoomFor(int count) {
  int limit = 0;
  while (fcntl(limit, F_GETFD) >= 0 || count-- > 0) ++limit;
  return limit;
}

}  // namespace weft::testing
