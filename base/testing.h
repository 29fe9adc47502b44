// GoogleTest assertions on absl::Status and absl::StatusOr.
//
//   ASSERT_OK_AND_ASSIGN(std::string value, store.Get("key", timeout));
//   EXPECT_THAT(store.Get("other", timeout),
//               FailsWith(absl::StatusCode::kDeadlineExceeded, "other"));

#ifndef WEFT_BASE_TESTING_H_
#define WEFT_BASE_TESTING_H_

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/status_macros.h"

namespace weft::testing {

inline absl::Status StatusOf(absl::Status status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches an error with this code whose message contains `text`.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return status.code() == code &&
         status.message().find(text) != std::string::npos;
}

}  // namespace weft::testing

#define EXPECT_OK(...) \
  EXPECT_EQ(::weft::testing::StatusOf(__VA_ARGS__), ::absl::OkStatus())
#define ASSERT_OK(...) \
  ASSERT_EQ(::weft::testing::StatusOf(__VA_ARGS__), ::absl::OkStatus())
#define ASSERT_OK_AND_ASSIGN(lhs, ...)               \
  auto WEFT_INTERNAL_NAME(__LINE__) = (__VA_ARGS__); \
  ASSERT_OK(WEFT_INTERNAL_NAME(__LINE__));           \
  lhs = *std::move(WEFT_INTERNAL_NAME(__LINE__))

#endif  // WEFT_BASE_TESTING_H_
