// How ranks meet through a launcher's store, which may outlive many attempts
// and hold whatever they left. Each rank tells rank 0 something, and rank 0
// gives all of them one answer. Such a store has no watches, no deletion and no
// keys that go with their writer, so store/meeting.h cannot run on it. The keys
// are:
//
//   clock     A counter. Every process adds 1 to it when it arrives, and takes
//             the sum as its time of arrival. Rank 0's names the meeting.
//   state     Rank 0's: the name of the open meeting, or the answer with the
//             time at which it was given.
//   rank/<r>  The name of the meeting that rank r has seen, and its note.
//   expired   The name of a meeting for which some rank can wait no longer.
//
// Rank 0 takes only notes that bear its own meeting's name, and the others take
// only an answer that was given after they arrived. So nothing that is left
// from before counts, and no process counts attempts. The keys do not grow with
// the number of meetings, and the requests are linear in the ranks.

#ifndef WEFT_JOB_BOOTSTRAP_MEETING_H_
#define WEFT_JOB_BOOTSTRAP_MEETING_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/launcher_store.h"
#include "weft/job/options.h"

namespace weft {

// Makes the answer from every rank's note, in rank order.
using MakeAnswer = absl::FunctionRef<absl::StatusOr<std::string>(
    absl::Span<const std::string> notes)>;

// Returns what `make_answer` gave on rank 0, even if that is an error. Uses the
// name, rank, world size and timeout of `options`. A timeout names the ranks
// that are missing.
absl::StatusOr<std::string> MeetThrough(LauncherStore& store,
                                        const JobOptions& options,
                                        std::string_view note,
                                        MakeAnswer make_answer);

}  // namespace weft

#endif  // WEFT_JOB_BOOTSTRAP_MEETING_H_
