// How a job ends, and why if early.

#ifndef WEFT_TOOLS_LAUNCH_FAILURE_H_
#define WEFT_TOOLS_LAUNCH_FAILURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

namespace weft::launch {

// A dying rank's sockets close before its end is reported, so a peer that ends
// on that account can be seen first, on its own node or on another.
enum class Cause : uint8_t {
  kOther,     // Not the end of a rank.
  kReaction,  // A code or an abort, which a peer's death may have led to.
  kDeath,     // A signal that no peer's death leads to.
};

struct Failure {
  // Whether this is to blame, though `earlier` was seen first.
  bool Replaces(const Failure& earlier) const {
    if (earlier.cause != Cause::kReaction) return false;
    return cause == Cause::kDeath || LeftBefore(earlier);
  }

  bool LeftBefore(const Failure& other) const {
    return leaving > 0 && leaving < other.leaving;
  }

  static auto Fields(auto& self) {
    return std::tie(self.message, self.exit_code, self.interrupt, self.cause,
                    self.leaving);
  }

  std::string message;
  int exit_code = 1;  // The launcher's.
  // The signal, if the cause is one that was sent to a launcher. The ranks then
  // get it too, and no grace.
  int interrupt = 0;
  Cause cause = Cause::kOther;
  // The rank's place, from 1, in the order in which the store saw ranks leave,
  // abort or die. It is 0 if the store has not answered.
  int leaving = 0;
};

// What became of the ranks of a node, or of all nodes.
struct Outcome {
  // What the launcher must exit with, if not 0.
  std::optional<Failure> Verdict() const {
    return failure || succeeded ? failure : death;
  }

  static auto Fields(auto& self) {
    return std::tie(self.failure, self.death, self.succeeded,
                    self.last_attempt);
  }

  std::optional<Failure> failure;  // The first.
  // The first death by a signal that the others were left to survive.
  std::optional<Failure> death;
  bool succeeded = false;     // Whether any rank exited with 0.
  bool interrupted = false;   // Whether someone is waiting for the exit.
  bool last_attempt = false;  // Whether a restart is unwanted, or of no use.
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_FAILURE_H_
