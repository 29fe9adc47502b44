#include "weft/net/memory_budget.h"

#include "absl/strings/str_cat.h"

namespace weft::net {

absl::Status MemoryBudget::CheckState(size_t bytes,
                                      std::string_view what) const {
  const size_t state = used_[kState] + bytes;
  if (state <= state_share()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " would take what the server keeps for its clients to ", state,
      " bytes, over the ", state_share(), " that its max_memory_bytes of ",
      limit_, " allows; free what is no longer needed, or raise that limit"));
}

}  // namespace weft::net
