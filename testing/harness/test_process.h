// For tests: a program that runs as a user would run it, and what it printed.
//
//   TestProcess run({"tools/weft_run", "-n", "2", "--", "true"});
//   EXPECT_EQ(run.Wait(), 0) << run.err();

#ifndef WEFT_TESTING_HARNESS_TEST_PROCESS_H_
#define WEFT_TESTING_HARNESS_TEST_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::testing {

class TestProcess {
 public:
  // `arguments` may start with NAME=value, as in a shell. Standard output goes
  // to `stdout_fd` if there is one.
  explicit TestProcess(std::vector<std::string> arguments, int stdout_fd = -1);
  TestProcess(const TestProcess&) = delete;
  TestProcess& operator=(const TestProcess&) = delete;

  // Kills the program if it is still running.
  ~TestProcess();

  pid_t pid() const { return pid_; }

  // The exit code, or minus the signal. Gives up as Eventually does, and fails
  // the test.
  int Wait();

  bool Running();

  // What it has printed so far.
  std::string out() const;
  std::string err() const;

 private:
  const std::string out_path_;
  const std::string err_path_;
  pid_t pid_ = -1;
  std::optional<int> result_;
};

// Whether `condition` comes true before a deadline that only a hang would miss.
bool Eventually(const std::function<bool()>& condition);

// A new path in the test's temporary folder.
std::string NewTempPath();

std::string ReadFile(const std::string& path);

// Returns the path of a new file.
std::string WriteTempFile(std::string_view contents);

// The lines of `text` that are not empty.
std::vector<std::string> Lines(std::string_view text);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_TEST_PROCESS_H_
