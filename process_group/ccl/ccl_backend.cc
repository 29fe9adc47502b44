#include "weft/process_group/ccl/ccl_backend.h"

#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/process_group/ccl/device_carrier.h"

namespace weft::ccl {
namespace {

// Rank 0's id, or each rank's own for the communicator that was preset. This
// also names a rank that is absent, which the library would not.
absl::StatusOr<std::string> AgreeOnId(
    const Rendezvous& rendezvous, Library& library, Device& device,
    const std::optional<std::string>& preset) {
  std::string word = preset ? "preset" : "id ";
  if (!preset && rendezvous.rank() == 0) {
    WEFT_ASSIGN_OR_RETURN(const std::string id, library.NewIdOn(device));
    word += id;
  }
  WEFT_ASSIGN_OR_RETURN(const auto words, rendezvous.AllGather("ccl", word));
  for (int rank = 1; rank < rendezvous.size(); ++rank) {
    const bool has = words[rank] == "preset";
    if (has == (words[0] == "preset")) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", rendezvous.group_rank(has ? rank : 0),
                     " has a rank table for ", library.name(), " and rank ",
                     rendezvous.group_rank(has ? 0 : rank),
                     " has none; the ranks of a cluster must agree"));
  }
  return preset ? *preset : std::string(absl::StripPrefix(words[0], "id "));
}

}  // namespace

absl::Status AttachBackend(Backend& host, const Rendezvous& rendezvous,
                           const std::shared_ptr<Library>& library,
                           Device& device, bool whole_cluster) {
  WEFT_ASSIGN_OR_RETURN(
      const std::string id,
      AgreeOnId(rendezvous, *library, device,
                whole_cluster ? library->TakePresetId() : std::nullopt));

  std::stop_source stop;
  std::vector<std::shared_ptr<Communicator>> made;
  WEFT_RETURN_IF_ERROR(rendezvous.RunInterruptibly(
      absl::StrCat("connecting ", device.name(), " through ", library->name()),
      [&]() -> absl::Status {
        WEFT_ASSIGN_OR_RETURN(
            made, Communicator::Connect(
                      library, id, rendezvous.rank(), rendezvous.size(),
                      {&device}, absl::InfiniteDuration(), stop.get_token()));
        return absl::OkStatus();
      },
      [&] { stop.request_stop(); }));
  host.Attach(std::make_unique<DeviceCarrier>(host, std::move(made[0]),
                                              DeviceCarrier::Use::kOwn));
  return absl::OkStatus();
}

}  // namespace weft::ccl
