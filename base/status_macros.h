// Early returns for functions that return absl::Status or absl::StatusOr.
//
//   WEFT_RETURN_IF_ERROR(store.Set("key", "value"));
//   WEFT_ASSIGN_OR_RETURN(std::string value, store.Get("key", timeout));

#ifndef WEFT_BASE_STATUS_MACROS_H_
#define WEFT_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define WEFT_RETURN_IF_ERROR(...)                                      \
  do {                                                                 \
    if (::absl::Status weft_status = (__VA_ARGS__); !weft_status.ok()) \
      return weft_status;                                              \
  } while (false)

#define WEFT_ASSIGN_OR_RETURN(lhs, ...) \
  WEFT_INTERNAL_ASSIGN(WEFT_INTERNAL_NAME(__LINE__), lhs, __VA_ARGS__)

#define WEFT_INTERNAL_PASTE(a, b) a##b
#define WEFT_INTERNAL_NAME(line) WEFT_INTERNAL_PASTE(weft_result_, line)
// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define WEFT_INTERNAL_ASSIGN(result, lhs, ...)         \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // WEFT_BASE_STATUS_MACROS_H_
