// Turns a valid request into calls on a backend: the exchange of descriptors,
// the agreement check, and then the data, unless it rode with the descriptors.

#ifndef WEFT_PROCESS_GROUP_RUNNER_H_
#define WEFT_PROCESS_GROUP_RUNNER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/member.h"
#include "weft/process_group/request.h"

namespace weft {

// One call at a time. Ranks that disagree get InvalidArgument; any other error
// is the backend's.
class Runner {
 public:
  Runner(Backend& backend, absl::Span<const Member> members);

  absl::Status Run(const Request& request);

  // Takes part in a collective only to say why this rank cannot. Returns OK if
  // every other rank refused too.
  absl::Status Refuse(Collective collective, std::string_view reason);

 private:
  absl::Status Agree(const Descriptor& descriptor, Bytes payload);

  // Fills `to_` and `from_`.
  void CutPieces(const Descriptor& descriptor, Bytes in, MutableBytes out,
                 const Request& request);

  absl::Status RunEven(const Descriptor& descriptor, Bytes in, MutableBytes out,
                       const Request& request);
  absl::Status RunUneven(Descriptor descriptor, Bytes in, MutableBytes out,
                         const Request& request);
  absl::Status RunList(Descriptor descriptor, const Request& request);
  absl::Status RunFolded(Descriptor descriptor, const Request& request);

  // Runs `count` tensors of a list, from `first` on, as one even collective.
  absl::Status RunBucket(const Descriptor& descriptor, const Request& request,
                         size_t first, size_t count);

  void FinishFromGreetings(const Descriptor& descriptor, MutableBytes out);
  absl::Status FinishOnBackend(const Descriptor& descriptor, Bytes in,
                               MutableBytes out, size_t longest);

  Backend& backend_;
  const absl::Span<const Member> members_;
  const int rank_;
  const int size_;
  const size_t inline_limit_;

  // Kept between calls, so that a call allocates nothing.
  std::vector<Greeting> greetings_;
  std::vector<Bytes> to_;           // What this rank has for each rank.
  std::vector<MutableBytes> from_;  // Where each rank's data ends up.
  std::vector<int64_t> sizes_;      // See agreement.h.
  std::vector<const void*> inputs_;
  Scratch staged_in_;
  Scratch staged_out_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_RUNNER_H_
