#include "weft/process_group/shm/slab_pool.h"

#include <vector>

#include "gtest/gtest.h"

namespace weft::shm {
namespace {

struct Group final : SlabPool::Borrower {
  bool HaveFinished(uint32_t call) const override { return finished >= call; }
  uint32_t finished = 0;
};

TEST(SlabPool, ASlabChangesHandsOnlyOnceEveryRankIsThroughWithIt) {
  SlabPool pool;
  std::vector<std::shared_ptr<Group>> groups;
  for (int slab = 0; slab < Host::kSlabs; ++slab) {
    EXPECT_EQ(pool.Take(groups.emplace_back(std::make_shared<Group>())), slab);
  }
  const auto late = std::make_shared<Group>();
  EXPECT_EQ(pool.Take(late), SlabPool::kNoneForNow);

  pool.Return(*groups[2], 5);
  groups[2]->finished = 4;
  EXPECT_EQ(pool.Take(late), SlabPool::kNoneForNow);
  EXPECT_EQ(pool.Take(groups[2]), 2);  // Its own peers do not stop a group.
  pool.Return(*groups[2], 6);

  groups[2]->finished = 6;
  EXPECT_EQ(pool.Take(late), 2);
  // The same call's number must not let the first group take it for its own.
  pool.Return(*late, 6);
  EXPECT_EQ(pool.Take(groups[2]), SlabPool::kNoneForNow);

  for (const int dead : {0, 1}) {
    pool.Return(*groups[dead], 1);
    groups[dead]->aborted = true;
  }
  EXPECT_EQ(pool.Take(groups[2]), SlabPool::kNone);
}

}  // namespace
}  // namespace weft::shm
