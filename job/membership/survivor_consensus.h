// Decides which members of a group go on together, with no leader.
//
// The store shows every member the same notices and deaths in the same order.
// Each feeds them to a copy of this machine, so all reach the same verdicts, a
// member that was stopped meanwhile included. A round ends when every member
// has come or is gone, or when one of them closes it.

#ifndef WEFT_JOB_MEMBERSHIP_SURVIVOR_CONSENSUS_H_
#define WEFT_JOB_MEMBERSHIP_SURVIVOR_CONSENSUS_H_

#include <cstdint>
#include <vector>

namespace weft {

class SurvivorConsensus {
 public:
  struct Verdict {
    friend bool operator==(const Verdict&, const Verdict&) = default;

    std::vector<int> present;
    std::vector<int> absent;  // Neither present nor gone at the close.
    bool dropped = false;     // Whether they then count as gone.
    bool all_ready = true;    // Of those present.
  };

  explicit SurvivorConsensus(int size)
      : seats_(size, kAwaited), awaited_(size) {}

  // Those for a round that has ended are ignored.
  void OnCome(int64_t round, int rank, bool ready);
  void OnClose(int64_t round, int rank, bool drop_absent);

  void OnGone(int rank);

  // One for each round that has ended.
  const std::vector<Verdict>& verdicts() const { return verdicts_; }

  bool is_gone(int rank) const { return seats_[rank] == kGone; }

 private:
  enum Seat : uint8_t { kAwaited, kReady, kUnready, kGone };

  void Change(int rank, Seat seat);
  void Decide(bool drop_absent);

  std::vector<Seat> seats_;
  int awaited_;
  std::vector<Verdict> verdicts_;
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_SURVIVOR_CONSENSUS_H_
