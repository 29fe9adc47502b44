#include "weft/testing/harness/test_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/base/deadline.h"

namespace weft::testing {

TestProcess::TestProcess(std::vector<std::string> arguments, int stdout_fd)
    : out_path_(WriteTempFile("")), err_path_(WriteTempFile("")) {
  arguments.insert(arguments.begin(), "env");
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, out_path_.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, 2, err_path_.c_str(), O_WRONLY, 0);
  if (stdout_fd >= 0) posix_spawn_file_actions_adddup2(&files, stdout_fd, 1);
  if (posix_spawnp(&pid_, "env", &files, nullptr, argv.data(), environ) != 0) {
    ADD_FAILURE() << "cannot start " << arguments[1];
    std::abort();  // A test that went on would signal a pid of -1.
  }
  posix_spawn_file_actions_destroy(&files);
}

TestProcess::~TestProcess() {
  if (!Running()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool TestProcess::Running() {
  if (int status = 0; !result_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    result_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  }
  return !result_;
}

int TestProcess::Wait() {
  EXPECT_TRUE(Eventually([this] { return !Running(); })) << err();
  return result_.value_or(-NSIG);
}

std::string TestProcess::out() const { return ReadFile(out_path_); }
std::string TestProcess::err() const { return ReadFile(err_path_); }

bool Eventually(const std::function<bool()>& condition) {
  const Deadline deadline = DeadlineAfter(absl::Minutes(2));
  while (!condition()) {
    if (Deadline::clock::now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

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

}  // namespace weft::testing
