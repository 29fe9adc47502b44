#include "weft/job/bootstrap/meeting.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/process_group/member.h"

namespace weft {
namespace {

// A rank pauses between polls for a fraction of the time that it has waited.
constexpr int kPauseDivisor = 8;
constexpr absl::Duration kShortestPause = absl::Microseconds(100);
constexpr absl::Duration kLongestPause = absl::Milliseconds(10);
// But in a large job, all together poll no more often than this.
constexpr absl::Duration kStoreInterval = absl::Microseconds(50);

// How long rank 0 has to say who is missing, once a rank has asked.
constexpr absl::Duration kTimeToExplain = absl::Seconds(2);

// The form of every value but the clock's. It must be the same in all versions,
// so that their ranks get as far as the job's store, and are refused there.
struct Record {
  static auto Fields(auto& self) {
    return std::tie(self.time, self.number, self.text);
  }

  int64_t time = 0;  // A meeting's name, or when it was answered.
  int number = 0;    // A rank's world size, an answer's status code, or kOpen.
  std::string text;
};
constexpr int kOpen = -1;

class PolledMeeting {
 public:
  PolledMeeting(LauncherStore& store, const JobOptions& options)
      : store_(store), options_(options) {}

  absl::StatusOr<std::string> Lead(std::string_view note,
                                   MakeAnswer make_answer) {
    WEFT_ASSIGN_OR_RETURN(const int64_t name, store_.Add(Key("clock"), 1));
    WEFT_RETURN_IF_ERROR(Write("state", {name, kOpen}));
    std::vector<std::string> notes = {std::string(note)};
    const absl::Status gathered = Gather(name, notes);
    absl::StatusOr<std::string> answer =
        gathered.ok() ? make_answer(notes) : gathered;
    const absl::Status published = Publish(answer);
    return answer.ok() && !published.ok() ? published : answer;
  }

  absl::StatusOr<std::string> Attend(std::string_view note) {
    WEFT_ASSIGN_OR_RETURN(const int64_t arrival, store_.Add(Key("clock"), 1));
    std::optional<int64_t> joined;
    std::optional<Deadline> last_call;
    while (true) {
      const bool expired = HasPassed(last_call.value_or(deadline_));
      WEFT_ASSIGN_OR_RETURN(const std::optional<Record> state, Read("state"));
      const bool open = state && state->number == kOpen;
      if (state && !open && state->time >= arrival) {
        if (state->number == 0) return state->text;
        return absl::Status(static_cast<absl::StatusCode>(state->number),
                            state->text);
      }
      // The meeting may be a dead rank 0's. The next one will then replace it.
      if (open && state->time != joined) {
        joined = state->time;
        WEFT_RETURN_IF_ERROR(
            Write(RankKey(options_.rank),
                  {*joined, options_.world_size, std::string(note)}));
      }
      if (expired) {
        if (!open || last_call) return DidNotArrive({0}, options_.timeout);
        WEFT_RETURN_IF_ERROR(
            Write("expired", {*joined, 0, WireEncode(options_.timeout)}));
        last_call = DeadlineAfter(kTimeToExplain);
      }
      Pause(std::max(kLongestPause, kStoreInterval * options_.world_size));
    }
  }

 private:
  absl::Status Gather(int64_t name, std::vector<std::string>& notes) {
    // Set once there is no more waiting, to the timeout that has run out.
    std::optional<absl::Duration> spent;
    std::vector<int> missing;
    for (int rank = 1; rank < options_.world_size;) {
      WEFT_ASSIGN_OR_RETURN(std::optional<Record> entry, Read(RankKey(rank)));
      if (entry && entry->time == name) {
        if (entry->number != options_.world_size) {
          return absl::InvalidArgumentError(
              absl::StrCat("rank ", rank, " has world size ", entry->number,
                           ", rank 0 has ", options_.world_size));
        }
        notes.push_back(std::move(entry->text));
        ++rank;
      } else if (spent) {
        missing.push_back(rank++);
      } else {
        Pause(kLongestPause);
        WEFT_ASSIGN_OR_RETURN(spent, SpentTimeout(name));
      }
    }
    return missing.empty() ? absl::OkStatus() : DidNotArrive(missing, *spent);
  }

  // This rank's timeout or another's, if it has run out.
  absl::StatusOr<std::optional<absl::Duration>> SpentTimeout(int64_t name) {
    if (HasPassed(deadline_)) return options_.timeout;
    WEFT_ASSIGN_OR_RETURN(const std::optional<Record> expired, Read("expired"));
    absl::Duration timeout;
    if (expired && expired->time == name &&
        WireDecode(expired->text, timeout)) {
      return timeout;
    }
    return std::nullopt;
  }

  absl::Status Publish(const absl::StatusOr<std::string>& answer) {
    WEFT_ASSIGN_OR_RETURN(const int64_t now, store_.Add(Key("clock"), 0));
    return Write(
        "state",
        {now, answer.status().raw_code(),
         answer.ok() ? *answer : std::string(answer.status().message())});
  }

  static absl::Status DidNotArrive(const std::vector<int>& ranks,
                                   absl::Duration timeout) {
    return absl::DeadlineExceededError(absl::StrCat(
        ListRanks(ranks), " did not arrive at the launcher's store in ",
        absl::FormatDuration(timeout)));
  }

  void Pause(absl::Duration longest) const {
    const absl::Duration waited =
        absl::FromChrono(Deadline::clock::now() - start_);
    absl::SleepFor(std::clamp(waited / kPauseDivisor, kShortestPause, longest));
  }

  static std::string RankKey(int rank) { return absl::StrCat("rank/", rank); }

  std::string Key(std::string_view key) const {
    return absl::StrCat("weft/meeting/", options_.name, "/", key);
  }

  absl::Status Write(std::string_view key, const Record& record) {
    return store_.Set(Key(key), WireEncode(record));
  }

  // A value that makes no sense is one more leftover.
  absl::StatusOr<std::optional<Record>> Read(std::string_view key) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> value,
                          store_.Find(Key(key)));
    if (Record record; value && WireDecode(*value, record)) return record;
    return std::nullopt;
  }

  LauncherStore& store_;
  const JobOptions& options_;
  const Deadline start_ = Deadline::clock::now();
  const Deadline deadline_ = DeadlineAfter(options_.timeout);
};

}  // namespace

absl::StatusOr<std::string> MeetThrough(LauncherStore& store,
                                        const JobOptions& options,
                                        std::string_view note,
                                        MakeAnswer make_answer) {
  PolledMeeting meeting(store, options);
  return options.rank == 0 ? meeting.Lead(note, make_answer)
                           : meeting.Attend(note);
}

}  // namespace weft
