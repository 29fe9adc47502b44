// For tests that start programs on hosts made of network namespaces. They are
// skipped where namespaces cannot be made, unless WEFT_REQUIRE_NAMESPACES is
// set.

#ifndef WEFT_TESTING_LAB_FIXTURE_H_
#define WEFT_TESTING_LAB_FIXTURE_H_

#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/testing/harness/test_process.h"
#include "weft/testing/lab/host.h"

namespace weft::lab {

class Fixture : public ::testing::Test {
 protected:
  void SetUp() override {
    static const absl::Status usable = [] {
      WEFT_RETURN_IF_ERROR(OpenLab());
      return Host::Create().status();
    }();
    if (!usable.ok() && std::getenv("WEFT_REQUIRE_NAMESPACES") == nullptr) {
      GTEST_SKIP() << "needs network namespaces: " << usable;
    }
    ASSERT_OK(usable);
  }

  testing::TestProcess& Start(const Host& host,
                              std::vector<std::string> command) {
    command.insert(command.begin(), {"WEFT_TOKEN=secret", "WEFT_TIMEOUT=2m"});
    EXPECT_OK(host.Visit([&] { processes_.emplace_back(command); }));
    return processes_.back();
  }

  testing::TestProcess& StartRank(const Host& host, int rank, int size,
                                  std::vector<std::string> command) {
    command.insert(command.begin(), {absl::StrCat("WEFT_RANK=", rank),
                                     absl::StrCat("WEFT_WORLD_SIZE=", size)});
    return Start(host, command);
  }

  std::list<testing::TestProcess> processes_;
};

}  // namespace weft::lab

#endif  // WEFT_TESTING_LAB_FIXTURE_H_
