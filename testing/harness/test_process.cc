#include "weft/testing/harness/test_process.h"

#include <fcntl.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/file_descriptor.h"

namespace weft::testing {
namespace {

FileDescriptor Create(const std::string& path) {
  return FileDescriptor::Adopt(
             open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
             path)
      .value();
}

}  // namespace

std::string NewTempPath() {
  static int count = 0;
  return absl::StrCat(::testing::TempDir(), "file-", getpid(), "-", ++count);
}

std::string ReadFile(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::string WriteTempFile(std::string_view contents) {
  std::string path = NewTempPath();
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::vector<std::string> Lines(std::string_view text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

std::vector<std::string> Words(std::string_view text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

TestProcess::TestProcess(std::vector<std::string> command, int stdout_fd)
    : process_(
          Process::Exec(std::move(command),
                        stdout_fd >= 0 ? stdout_fd : Create(out_path_).get(),
                        Create(err_path_).get())) {}

int TestProcess::Wait() {
  EXPECT_TRUE(Eventually([this] { return !Running(); })) << err();
  return Running() ? -NSIG : process_.Wait();
}

void TestProcess::ExpectExit(int code, const std::string& pattern) {
  EXPECT_EQ(Wait(), code) << "expecting " << pattern << " in\n" << err();
  EXPECT_THAT(err(), ::testing::ContainsRegex(pattern));
}

bool TestProcess::AwaitOut(std::string_view text) const {
  return Eventually([&] { return absl::StrContains(out(), text); });
}

bool TestProcess::AwaitErr(std::string_view text) const {
  return Eventually([&] { return absl::StrContains(err(), text); });
}

void GateFile::Open() const { Create(path_); }

std::string GateFile::Await() const {
  return absl::StrCat("until [ -e ", path_, " ]; do sleep 0.02; done; ");
}

}  // namespace weft::testing
