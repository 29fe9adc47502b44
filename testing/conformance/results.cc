#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <future>
#include <iterator>
#include <limits>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "weft/tensor/float16.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"

namespace weft::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Runs seeded cases, with several async ones in flight among the blocking ones.
void RunRandomCases(ProcessGroup& group, const Layout& layout, uint64_t seed,
                    int cases) {
  std::mt19937_64 random(seed);
  std::deque<Trial> trials;
  for (int i = 0; i < cases; ++i) {
    trials.emplace_back(group, layout,
                        Case::Random(random, group.size(), 20000));
    if (random() % 4 != 0) continue;
    for (; !trials.empty(); trials.pop_back()) trials.back().Verify();
  }
  for (Trial& trial : trials) trial.Verify();
}

TEST_P(Results, EveryCollectiveDTypeAndOperator) {
  Run([](Job& job) {
    uint64_t seed = 0;
    for (const Collective collective : kDataCollectives) {
      for (const DType dtype : kAllDTypes) {
        for (const ReduceOp op : kAllReduceOps) {
          if (Reduces(collective) ? !IsDefined(dtype, op)
                                  : op != ReduceOp::kSum) {
            continue;
          }
          const auto check = [&](Form form, size_t count) {
            ++seed;
            Trial(job.world(), GetParam(),
                  {collective, form, dtype, op,
                   static_cast<int>(seed % job.world().size()),
                   static_cast<int64_t>(count), false, seed})
                .Verify();
          };
          // A backend treats these as it does bool or float16, so to save time
          // they take the forms in turn, and most operators only when short.
          const bool sampled = dtype > DType::kFloat64;
          const std::vector<Form> forms = FormsOf(collective);
          const Form in_turn =
              forms[(static_cast<size_t>(dtype) + static_cast<size_t>(op)) %
                    forms.size()];
          for (const Form form : forms) {
            if (!sampled || form == in_turn) check(form, 7);
          }
          if (sampled && op != ReduceOp::kSum && op != ReduceOp::kAvg) continue;
          // Too long to go inline with the call headers.
          check(Form::kEven,
                (GetParam().size() <= 2 ? 66000 : 33000) / SizeOf(dtype));
        }
      }
    }
  });
}

TEST_P(Results, EveryFormAndRootWithFewOrNoElements) {
  Run([](Job& job) {
    uint64_t seed = 0;
    for (const Collective collective : kDataCollectives) {
      for (const Form form : FormsOf(collective)) {
        for (int root = 0; root < job.world().size(); ++root) {
          for (const int64_t count : {0, 1, 3, 300, 9000}) {
            Trial(job.world(), GetParam(),
                  {collective, form, DType::kFloat64, ReduceOp::kAvg, root,
                   count, false, ++seed})
                .Verify();
          }
        }
      }
    }
  });
}

TEST_P(Results, MessagesOfManyChunks) {
  Run([](Job& job) {
    const int size = job.world().size();
    uint64_t seed = 0;
    for (const Collective collective : kDataCollectives) {
      const bool whole = FormsOf(collective).back() != Form::kUneven;
      for (const Form form : FormsOf(collective)) {
        const int64_t count = form == Form::kList            ? 70001
                              : whole && form == Form::kEven ? 1400003
                                                             : 290003;
        ++seed;
        Trial(job.world(), GetParam(),
              {collective, form, DType::kUint64, ReduceOp::kAvg,
               static_cast<int>(seed % size), count, false, seed})
            .Verify();
      }
      // Across parts this travels eight times as wide, in as many more chunks.
      Trial(job.world(), GetParam(),
            {collective, Form::kEven, DType::kInt8, ReduceOp::kAvg, size - 1,
             whole ? 2100001 : 800001, true, ++seed})
          .Verify();
    }
    Trial(job.world(), GetParam(), {.dtype = DType::kInt64, .count = 100003})
        .Verify();
  });
}

TEST_P(Results, SeededSequencesOfBlockingAndAsyncCalls) {
  Run([](Job& job) { RunRandomCases(job.world(), GetParam(), 2027, 200); });
}

// The model above could share a misreading with the library. These cannot.
TEST_P(Results, KnownAnswers) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const int size = world.size();
    const int rank = world.rank();
    const auto reduce = [&](auto value, ReduceOp op, size_t count) {
      // By all-reduce, reduce and reduce-scatter, which must give the same
      // bits.
      Values in(std::vector(count * size, value));
      Values all(std::vector(count * size, value));
      Values rooted(std::vector(count * size, value));
      Values piece(std::vector(count, value));
      EXPECT_OK(world.AllReduce(in, all, op).Wait());
      EXPECT_OK(world.Reduce(in, rooted, op, size - 1).Wait());
      EXPECT_OK(world.ReduceScatter(in, piece, op).Wait());
      const auto bits = [](auto& values) {
        return std::bit_cast<std::array<uint8_t, sizeof(value)>>(
            values.Read().back());
      };
      EXPECT_EQ(bits(piece), bits(all));
      EXPECT_EQ(bits(rooted), bits(rank == size - 1 ? all : in));
      return all.Read().back();
    };
    for (const size_t count : {1, 15000}) {
      // 1, 2, 4, ...: for three ranks, 7/3.
      const int total = (1 << size) - 1;
      EXPECT_EQ(reduce(static_cast<float>(1 << rank), ReduceOp::kAvg, count),
                static_cast<float>(total) / static_cast<float>(size));
      EXPECT_EQ(reduce(1 << rank, ReduceOp::kAvg, count), total / size);
      EXPECT_EQ(reduce(-(1 << rank), ReduceOp::kAvg, count), -(total / size));

      constexpr int32_t kLargest = std::numeric_limits<int32_t>::max();
      EXPECT_EQ(reduce(kLargest, ReduceOp::kAvg, count), kLargest);
      EXPECT_EQ(reduce(int16_t{-32768}, ReduceOp::kAvg, count), -32768);
      EXPECT_EQ(reduce(uint8_t{200}, ReduceOp::kSum, count), 200 * size % 256);
      EXPECT_EQ(
          static_cast<float>(reduce(Float16(65504.0F), ReduceOp::kAvg, count)),
          65504.0F);
      for (int odd = 0; odd < size && !GetParam().real_hardware; ++odd) {
        const float value = rank == odd ? std::nanf("") : 1.0F;
        EXPECT_TRUE(std::isnan(reduce(value, ReduceOp::kMin, count)));
        EXPECT_TRUE(std::isnan(reduce(value, ReduceOp::kMax, count)));
      }
    }
  });
}

TEST_P(Results, BarrierWaitsForEveryRank) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    for (int late = 0; late < world.size(); ++late) {
      if (world.rank() == late) absl::SleepFor(absl::Milliseconds(20));
      ASSERT_OK(job.store().Add("arrivals", 1));
      ASSERT_OK(world.Barrier({.async = late % 2 == 0}).Wait());
      EXPECT_GE(job.store().Add("arrivals", 0).value(),
                (late + 1) * world.size());
    }
  });
}

TEST_P(Results, DroppedWorkFinishesKeepsItsTensorAndCallsBack) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    std::promise<int32_t> sum;
    {
      const Tensor tensor = Filled(99999, DType::kUint8, 3);
      (void)world.AllReduce(tensor, tensor, ReduceOp::kSum, {.async = true});
      const Tensor other = Filled(99999, DType::kUint8, 1);
      (void)world.AllReduce(other, other, ReduceOp::kSum, {.async = true});
      // Nobody waits, and the callback makes a blocking call of its own.
      world.AllReduce(tensor, tensor, ReduceOp::kSum, {.async = true})
          .OnDone([&, tensor](const absl::Status& status) {
            EXPECT_OK(status);
            EXPECT_OK(world.Barrier().Wait());
            uint8_t last = 0;
            EXPECT_OK(
                tensor.device().Copy(tensor.Slice(99998, 1)->data(), &last, 1));
            sum.set_value(last);
          });
    }
    EXPECT_EQ(sum.get_future().get(), 3 * world.size() * world.size());
  });
}

TEST_P(Results, PackingRunsInTheOrderOfTheCalls) {
  // Has a call work on a copy of `value`.
  struct Copy final : Packing {
    explicit Copy(int64_t& original) : value(original) {}
    absl::Status Pack() override {
      copy = value;
      return packed;
    }
    absl::Status Unpack() override {
      value = copy;
      return absl::OkStatus();
    }
    Work Sum(ProcessGroup& group, bool async) {
      const Tensor tensor = Tensor::Borrow(absl::MakeSpan(&copy, 1));
      return group.AllReduce(tensor, tensor, ReduceOp::kSum,
                             {.async = async, .packing = this});
    }

    int64_t& value;
    int64_t copy = -1;
    absl::Status packed;
  };
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const int64_t size = world.size();
    int64_t value = 1;
    const Tensor direct = Tensor::Borrow(absl::MakeSpan(&value, 1));
    Copy first(value), third(value);
    // No call can finish before the other ranks have made these two.
    if (world.rank() == 0) Meet(job, "started");
    const Work work = first.Sum(world, /*async=*/true);
    (void)world.AllReduce(direct, direct, ReduceOp::kSum, {.async = true});
    if (world.rank() != 0) Meet(job, "started");
    EXPECT_OK(third.Sum(world, /*async=*/false).Wait());
    EXPECT_EQ(value, size * size * size);
    EXPECT_OK(work.Wait());

    const auto group = job.Split(world, "failing", 0).value();
    if (world.rank() == 0) first.packed = absl::InvalidArgumentError("no room");
    EXPECT_THAT(first.Sum(*group, /*async=*/true).Wait().message(),
                ::testing::HasSubstr("no room"));
    EXPECT_EQ(value, size * size * size);
  });
}

// Slices leave in the order of their ranks, and arrive in that of their numbers
// with a row left free after each.
TEST_P(Results, SlicesOfSeededSizesLandWhereTheyAreSent) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const int size = world.size();
    const int me = world.rank();
    constexpr int kSlices = 3;
    for (const auto& [row, most] :
         {std::pair(1, 0), {0, 9}, {3, 4}, {701, 200}}) {
      const auto rows = [&, most = most](int from, int to, int slice) {
        return static_cast<int64_t>(
            std::mt19937(most + (from * size + to) * kSlices + slice)() %
            (most + 1));
      };
      std::vector<Slice> sends;
      std::vector<Slice> receives(static_cast<size_t>(size) * kSlices);
      std::vector<int64_t> sent;
      std::vector<int64_t> expected;
      int64_t offset = 0;
      for (int index = 0; index < size * kSlices; ++index) {
        const int to = index / kSlices;
        sends.push_back({offset, rows(me, to, index % kSlices)});
        offset += sends.back().count;
        const auto piece =
            Pattern(me, to, index % kSlices, sends.back().count * row);
        sent.insert(sent.end(), piece.begin(), piece.end());
      }
      offset = 0;
      for (int index = 0; index < size * kSlices; ++index) {
        const int from = index % size;
        const int slice = index / size;
        const int64_t count = rows(from, me, slice);
        receives[from * kSlices + slice] = {offset, count};
        offset += count + 1;
        const auto piece = Pattern(from, me, slice, count * row);
        expected.insert(expected.end(), piece.begin(), piece.end());
        expected.resize(expected.size() + row, -1);
      }
      const Values in(std::move(sent));
      Values out(Repeated(-1, expected.size()));
      ASSERT_OK(world
                    .AllToAllSlices(in, out, {sends, receives, row},
                                    {.async = me % 2 == 0})
                    .Wait());
      EXPECT_TRUE(out.Read() == expected) << "rows of " << row;
    }
  });
}

TEST_P(Results, AllSendFirstThenReceiveInAnotherOrder) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const std::vector<size_t> counts = {0, 1, 508, 509, 600001};
    std::deque<Values<int64_t>> sent;
    std::vector<Work> sends;
    for (int peer = 0; peer < world.size(); ++peer) {
      for (int tag = 0; tag < std::ssize(counts); ++tag) {
        sent.emplace_back(Pattern(world.rank(), peer, tag, counts[tag]));
        sends.push_back(
            world.Send(sent.back(), peer, {.tag = tag, .async = true}));
      }
    }
    ASSERT_OK(world.Barrier().Wait());  // Collectives do not wait for them.
    for (int peer = world.size(); peer-- > 0;) {
      for (int tag = static_cast<int>(counts.size()); tag-- > 0;) {
        Values received(Repeated(-1, counts[tag]));
        ASSERT_OK(world.Recv(received, peer, {.tag = tag}).Wait());
        EXPECT_TRUE(received.Read() ==
                    Pattern(peer, world.rank(), tag, counts[tag]));
      }
    }
    for (const Work& send : sends) EXPECT_OK(send.Wait());
  });
}

TEST_P(Results, ReceivesFromAnySourceKeepEachSendersOrder) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    constexpr int kEach = 20;
    const int last = world.size() - 1;
    for (int i = 0; i < kEach; ++i) {
      const Values<int32_t> message({world.rank(), i});
      ASSERT_OK(world.Send(message, last, {.tag = -7}).Wait());
    }
    if (world.rank() != last) return;  // Leaving does not disturb the receiver.
    std::vector<int> next(world.size());
    for (int i = 0; i < kEach * world.size(); ++i) {
      Values<int32_t> message({-1, -1});
      const Work work = world.Recv(message, kAnySource, {.tag = -7});
      ASSERT_OK(work.Wait());
      EXPECT_THAT(message.Read(),
                  ElementsAre(work.source(), next.at(work.source())++));
    }
    EXPECT_THAT(next, Each(kEach));
  });
}

TEST_P(Results, BatchesAroundARingPassAWaitingCollective) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const int right = (world.rank() + 1) % world.size();
    const int left = (world.rank() + world.size() - 1) % world.size();
    Work barrier;
    if (world.rank() == 0) barrier = world.Barrier({.async = true});

    const Values first(Pattern(world.rank(), right, 1, 70000));
    const Values second(Pattern(world.rank(), right, 2, 5));
    Values got_first(std::vector<int64_t>(70000));
    Values got_second(std::vector<int64_t>(5));
    ASSERT_OK(world
                  .SendRecv({{first, right}, {second, right}},
                            {{got_first, left}, {got_second, left}})
                  .Wait());
    EXPECT_TRUE(got_first.Read() == Pattern(left, world.rank(), 1, 70000));
    EXPECT_EQ(got_second.Read(), Pattern(left, world.rank(), 2, 5));

    if (world.rank() != 0) barrier = world.Barrier();
    EXPECT_OK(barrier.Wait());
  });
}

TEST_P(Results, SubgroupsWorkAtOnceFromSeveralThreads) {
  Run([](Job& job) {
    const int rank = job.world().rank();
    const int size = job.world().size();
    ASSERT_OK_AND_ASSIGN(const auto parity,
                         job.Split(job.world(), "parity", rank % 2, -rank));
    EXPECT_EQ(parity->name(), "parity");
    EXPECT_EQ(parity->size(), (size + 1 - rank % 2) / 2);
    EXPECT_EQ(parity->rank(), (size - 1 - rank) / 2);
    ASSERT_OK_AND_ASSIGN(const auto none,
                         job.Split(*parity, "none", Job::kNoColor));
    EXPECT_EQ(none, nullptr);

    const auto use_new_group = [&](const std::string& name,
                                   std::vector<int> ranks) {
      ASSERT_OK_AND_ASSIGN(const auto group, job.NewGroup(name, ranks));
      ASSERT_EQ(group != nullptr, std::ranges::count(ranks, rank) == 1);
      if (group == nullptr) return;
      EXPECT_EQ(ranks[group->rank()], rank);
      RunRandomCases(*group, GetParam(), ranks.size(), 20);
    };
    std::vector<int> backwards(size);
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    const std::function<void()> uses[] = {
        [&] { RunRandomCases(job.world(), GetParam(), 1, 20); },
        [&] { RunRandomCases(*parity, GetParam(), 2, 20); },
        [&] { use_new_group("backwards", backwards); },
        [&] {
          use_new_group("most", {backwards.begin(), backwards.end() - 1});
        },
    };
    // HCCL needs one order on every rank for the calls of all its groups. And
    // freeing a GPU's memory waits for other threads' kernels, and those for
    // peers that may be freeing too.
    const bool in_turn =
        std::ranges::count(GetParam().backends, BackendKind::kHccl) > 0 ||
        (GetParam().real_hardware && job.world().communicator());
    std::vector<std::jthread> threads;
    for (const auto& use : uses) {
      threads.push_back(Spawn(use));
      if (in_turn) threads.clear();
    }
  });
}

TEST_P(Results, AFailedGroupsMessagesDoNotReachTheNextOne) {
  Run([](Job& job) {
    for (int turn = 0; turn < 3; ++turn) {
      ASSERT_OK_AND_ASSIGN(const auto group,
                           job.Split(job.world(), "again", 0));
      Trial(*group, GetParam(), {.count = 3}).Verify();
      Meet(job, "turn " + std::to_string(turn));
      // Rank 0 leaves as if all were well, and the others go on calling.
      if (group->rank() != 0) {
        EXPECT_FALSE(group->Barrier().Wait().ok());
      }
    }
  });
}

TEST_P(Results, AJobAndItsGroupsAreDestroyedInAnyOrder) {
  GetParam().launch(GetParam(), [](const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(auto job, Job::Create(options));
    ASSERT_OK_AND_ASSIGN(auto first, job->Split(job->world(), "twin", 0));
    ASSERT_OK_AND_ASSIGN(auto second, job->Split(job->world(), "twin", 0));
    job.reset();
    Trial(*first, GetParam(), {.count = 100000}).Verify();
    // This is still in flight, or not even begun, when its group goes.
    Trial last(*second, GetParam(), {.count = 100000, .async = true});
    (options.rank % 2 == 0 ? first : second).reset();
    (options.rank % 2 == 0 ? second : first).reset();
    last.Verify();
  });
}

}  // namespace
}  // namespace weft::testing
