// Turns a valid request into calls on a backend: the exchange of descriptors,
// the agreement check, and then the data, unless it rode with the descriptors.

#ifndef WEFT_PROCESS_GROUP_CORE_RUNNER_H_
#define WEFT_PROCESS_GROUP_CORE_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/fast_path.h"
#include "weft/process_group/core/flight_recorder.h"
#include "weft/process_group/core/pieces.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/member.h"

namespace weft {

// Where a request's tensors are.
struct Placement {
  Place place = Place::kHost;
  Device* device = nullptr;  // Null for the host.
};

// One call at a time. Ranks that disagree get InvalidArgument; any other error
// is the backend's.
class Runner {
 public:
  Runner(Backend& backend, absl::Span<const Member> members,
         FlightRecorder& recorder);

  // On an accelerator, the inputs must be ready.
  absl::Status Run(const Request& request, Placement placement = {});

  // For a call on the fast path.
  absl::Status Run(const EvenCall& call);

  // The agreement check alone, for a request that a Launcher carries. These two
  // may come before the call's turn. Record notes it in the flight recorder in
  // its turn, and may run beside them.
  Descriptor DescribeLaunch(const Request& request);
  absl::Status Check(const Descriptor& descriptor, Bytes payload = {});
  void Record(const Descriptor& descriptor) { recorder_.Describe(descriptor); }

  // Takes part in a collective only to say why this rank cannot. Returns OK if
  // every other rank refused too.
  absl::Status Refuse(Collective collective, std::string_view reason);

 private:
  // The descriptor of a whole request. Fills `sizes_`, and for uneven sizes and
  // slices cuts `pieces_`.
  Descriptor Describe(const Request& request);

  absl::Status Agree(const Descriptor& descriptor, Bytes payload);

  absl::Status RunEven(const EvenCall& call);
  absl::Status RunList(const Descriptor& list, const Request& request);
  absl::Status RunFolded(const Descriptor& descriptor, const Request& request);

  // Runs some tensors of a request as one even collective.
  absl::Status RunBucket(Descriptor descriptor, const Request& request,
                         absl::Span<const size_t> indices);

  // The same for a reduction of whole host tensors, which are not packed.
  absl::Status RunJoined(const Descriptor& descriptor, const Request& request,
                         absl::Span<const size_t> indices);

  void FinishFromHeaders(const EvenCall& call);
  absl::Status FinishOnBackend(const Descriptor& descriptor, size_t longest);

  bool IsInline(const Descriptor& descriptor) const;

  Backend& backend_;
  const absl::Span<const Member> members_;
  FlightRecorder& recorder_;
  const int rank_;
  const int size_;
  const size_t inline_limit_;

  // Of the running call.
  Device* device_ = nullptr;
  const char* slice_noun_ = nullptr;

  // Kept between calls, so that a call allocates nothing.
  std::vector<CallHeader> headers_;
  Pieces pieces_;
  std::vector<int64_t> sizes_;  // See agreement.h.
  std::vector<const void*> inputs_;
  std::vector<Bytes> joined_in_;
  std::vector<MutableBytes> joined_out_;
  std::vector<size_t> order_;  // Of a list's tensors.
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_RUNNER_H_
