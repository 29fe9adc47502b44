// What a process holds, for tests of leaks.

#ifndef WEFT_TESTING_FAULTS_HOLDINGS_H_
#define WEFT_TESTING_FAULTS_HOLDINGS_H_

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace weft::testing {

inline ptrdiff_t CountEntries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

struct Holdings {
  static Holdings Now() {
    Holdings now = {CountEntries("/proc/self/fd")};
    // A sanitizer has threads of its own.
    for (const auto& task :
         std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      if (name.starts_with("weft-")) ++now.threads;
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("memfd:weft") != std::string::npos) ++now.segments;
    }
    return now;
  }

  friend bool operator==(const Holdings&, const Holdings&) = default;

  ptrdiff_t descriptors = 0;
  int threads = 0;
  int segments = 0;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_FAULTS_HOLDINGS_H_
