// For tests: a program that runs as a user would run it, and what it printed.
//
//   TestProcess run({"tools/weft_run", "-n", "2", "--", "true"});
//   EXPECT_EQ(run.Wait(), 0) << run.err();

#ifndef WEFT_TESTING_HARNESS_TEST_PROCESS_H_
#define WEFT_TESTING_HARNESS_TEST_PROCESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "weft/testing/harness/process.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {

// A new path in the test's temporary folder.
std::string NewTempPath();

std::string ReadFile(const std::string& path);

// Returns the path of a new file.
std::string WriteTempFile(std::string_view contents);

// The lines of `text` that are not empty, and likewise its words.
std::vector<std::string> Lines(std::string_view text);
std::vector<std::string> Words(std::string_view text);

// Every wait gives up as Eventually does.
class TestProcess {
 public:
  // `command` is as for Process::Exec. Standard output goes to `stdout_fd` if
  // there is one.
  explicit TestProcess(std::vector<std::string> command, int stdout_fd = -1);

  pid_t pid() const { return process_.pid(); }
  bool Running() { return process_.Running(); }
  void Signal(int number) const { process_.Signal(number); }

  // The exit code, or minus the signal. Giving up fails the test.
  int Wait();

  // Expects that from Wait, and a match for the regular expression in err().
  void ExpectExit(int code, const std::string& pattern);

  // What it has printed so far.
  std::string out() const { return ReadFile(out_path_); }
  std::string err() const { return ReadFile(err_path_); }

  // Waits until out() or err() contains `text`, and returns whether it does.
  bool AwaitOut(std::string_view text) const;
  bool AwaitErr(std::string_view text) const;

 private:
  const std::string out_path_ = NewTempPath();
  const std::string err_path_ = NewTempPath();
  Process process_;
};

// A file that a script waits for, until the test or another script makes it.
class GateFile {
 public:
  const std::string& path() const { return path_; }
  void Open() const;

  // The shell commands that wait for it and that open it, each ending in "; ".
  std::string Await() const;
  std::string Opener() const { return ": >" + path_ + "; "; }

 private:
  const std::string path_ = NewTempPath();
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_TEST_PROCESS_H_
