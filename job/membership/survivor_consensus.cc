#include "weft/job/membership/survivor_consensus.h"

#include <iterator>
#include <utility>

namespace weft {

void SurvivorConsensus::OnCome(int64_t round, int rank, bool ready) {
  if (round != std::ssize(verdicts_) || seats_[rank] != kAwaited) return;
  Change(rank, ready ? kReady : kUnready);
}

void SurvivorConsensus::OnClose(int64_t round, int rank, bool drop_absent) {
  if (round == std::ssize(verdicts_) && !is_gone(rank)) Decide(drop_absent);
}

void SurvivorConsensus::OnGone(int rank) {
  if (!is_gone(rank)) Change(rank, kGone);
}

void SurvivorConsensus::Change(int rank, Seat seat) {
  if (std::exchange(seats_[rank], seat) == kAwaited && --awaited_ == 0) {
    Decide(/*drop_absent=*/false);
  }
}

void SurvivorConsensus::Decide(bool drop_absent) {
  Verdict& verdict = verdicts_.emplace_back();
  awaited_ = 0;
  for (int rank = 0; rank < std::ssize(seats_); ++rank) {
    Seat& seat = seats_[rank];
    if (seat == kGone) continue;
    (seat == kAwaited ? verdict.absent : verdict.present).push_back(rank);
    if (seat == kUnready) verdict.all_ready = false;
    if (seat == kAwaited && drop_absent) {
      seat = kGone;
      verdict.dropped = true;
    } else {
      seat = kAwaited;
      ++awaited_;
    }
  }
}

}  // namespace weft
