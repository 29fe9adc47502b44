// Gloo as a job sees it. //third_party:with_gloo chooses the definition.

#ifndef WEFT_JOB_GLOO_H_
#define WEFT_JOB_GLOO_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/net/port_range.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"

namespace weft {

bool HasGloo();

// gloo::CreateBackend, or in a build without Gloo an error that says what to
// do.
absl::StatusOr<std::unique_ptr<Backend>> CreateGlooBackend(
    const Rendezvous& rendezvous, const std::string& address,
    const std::optional<PortRange>& ports, std::vector<int> peers);

}  // namespace weft

#endif  // WEFT_JOB_GLOO_H_
