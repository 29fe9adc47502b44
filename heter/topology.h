// How the ranks of a heter backend are divided into parts: the clusters of a
// job, or the hosts of a cluster. Parts are ordered by their lowest rank, and
// their ranks may be interleaved in any way.

#ifndef WEFT_HETER_TOPOLOGY_H_
#define WEFT_HETER_TOPOLOGY_H_

#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace weft::heter {

class Topology {
 public:
  // Ranks with equal `parts` labels form a part. Where a part's own backend is
  // nested, `blocks` says how: inside a part, ranks with equal labels are
  // reduced together first. It is empty if no part is nested.
  explicit Topology(absl::Span<const int> parts,
                    absl::Span<const int> blocks = {});

  int size() const { return static_cast<int>(part_of_.size()); }
  int parts() const { return static_cast<int>(ranks_.size()); }

  int part_of(int rank) const { return part_of_[rank]; }
  int local_rank(int rank) const { return local_rank_[rank]; }
  const std::vector<int>& ranks(int part) const { return ranks_[part]; }
  const std::vector<std::vector<int>>& blocks(int part) const {
    return blocks_[part];
  }

  // For each part, the number of ranks in earlier ones.
  const std::vector<int>& first_positions() const { return first_position_; }

  // The rank of `part` that carries its traffic to and from an outsider in a
  // collective. Outsiders are dealt out in turn, so all ranks carry a share.
  int Deputy(int outsider, int part) const;

  // Groups of ranks that `part` can serve with one inner collective: in each,
  // entry i is the rank that local rank i stands for, or -1. The first is the
  // part itself.
  std::vector<std::vector<int>> Waves(int part) const;

  template <typename Message>
  struct Routed {
    absl::InlinedVector<Message, 8> inside;  // To or from local ranks.
    absl::InlinedVector<Message, 8> across;
  };

  // Sorts the messages of a rank in `part` by whether they leave it.
  template <typename Message>
  Routed<Message> Route(absl::Span<const Message> messages, int part) const {
    Routed<Message> routed;
    for (const auto& [peer, data] : messages) {
      if (part_of(peer) == part) {
        routed.inside.push_back({local_rank(peer), data});
      } else {
        routed.across.push_back({peer, data});
      }
    }
    return routed;
  }

  // For errors: "{0,2},{1|3,4}", with | between blocks.
  std::string ToString() const;

 private:
  std::vector<int> part_of_;
  std::vector<int> local_rank_;
  std::vector<int> first_position_;
  std::vector<std::vector<int>> ranks_;
  std::vector<std::vector<std::vector<int>>> blocks_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_TOPOLOGY_H_
