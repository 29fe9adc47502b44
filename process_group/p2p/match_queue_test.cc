#include "weft/process_group/p2p/match_queue.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace weft {
namespace {

// Receives may be queued for any source, and offers may be sought from any.
TEST(MatchQueue, AgreesWithALinearSearchOnSeededOperations) {
  struct Entry {
    int tag;
    int peer;
    int value;
  };
  for (const bool wild_entries : {false, true}) {
    std::mt19937 random(3);
    MatchQueue<int> queue;
    std::vector<Entry> model;
    for (int i = 0; i < 5000; ++i) {
      const bool push = random() % 2 == 0;
      const int tag = static_cast<int>(random() % 3) - 1;
      const int peer = push == wild_entries && random() % 3 == 0
                           ? kAnySource
                           : static_cast<int>(random() % 4);
      if (push) {
        queue.Push(tag, peer, i);
        model.push_back({tag, peer, i});
        continue;
      }
      const auto oldest = std::ranges::find_if(model, [&](const Entry& entry) {
        return entry.tag == tag &&
               (entry.peer == peer || std::min(entry.peer, peer) == kAnySource);
      });
      ASSERT_EQ(queue.Pop(tag, peer).value_or(-1),
                oldest == model.end() ? -1 : oldest->value);
      if (oldest != model.end()) model.erase(oldest);
    }
  }
}

}  // namespace
}  // namespace weft
