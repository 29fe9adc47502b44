#include "weft/store/store.h"

#include "weft/base/status_macros.h"

namespace weft {

absl::Status Store::Set(std::string_view key, std::string_view value,
                        Lifetime lifetime) {
  const Entry entry(key, value);
  return MultiSet({&entry, 1}, lifetime);
}

absl::StatusOr<std::string> Store::Get(std::string_view key,
                                       absl::Duration timeout) {
  const std::string name(key);
  WEFT_ASSIGN_OR_RETURN(std::vector<std::string> values,
                        MultiGet({&name, 1}, timeout));
  return std::move(values.front());
}

absl::StatusOr<bool> Store::Delete(std::string_view key) {
  const std::string name(key);
  WEFT_ASSIGN_OR_RETURN(const int64_t existed, MultiDelete({&name, 1}));
  return existed > 0;
}

}  // namespace weft
