// The MoE suite. A test links the cases, and lists where to run them:
//
//   WEFT_CONFORMANCE_SUITE(Moe, Layout{...}, Layout{...});

#ifndef WEFT_MOE_CONFORMANCE_SUITE_H_
#define WEFT_MOE_CONFORMANCE_SUITE_H_

#include <functional>
#include <memory>

#include "weft/base/testing.h"
#include "weft/moe/conformance/fixture.h"
#include "weft/moe/options.h"
#include "weft/testing/conformance/suite.h"

namespace weft::testing {

// What a case is given on each rank. Its stream is not the default one.
struct Seat {
  // For a case that makes a group fail.
  std::unique_ptr<ProcessGroup> NewGroup() const {
    return job.Split(world, "experts", 0).value();
  }

  Job& job;
  ProcessGroup& world;
  int rank;
  int size;
  Fixture& fixture;
  moe::RunOptions run;
};

class MoeTest : public Conformance {
 protected:
  void Run(const std::function<void(Seat&)>& body) {
    Conformance::Run([&](Job& job) {
      ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
      Fixture fixture(*stream);
      ProcessGroup& world = job.world();
      Seat seat = {job,          world,   world.rank(),
                   world.size(), fixture, {stream.get()}};
      body(seat);
    });
  }
};

// Results match the dense reference. For any layout.
class Moe : public MoeTest {};

// Mistakes are reported on every rank. For two or more.
class MoeErrors : public MoeTest {};

// The exchange works on a registry's rings. For two ranks on a vendor's
// library.
class MoeRings : public MoeTest {};
class MoeLocalRings : public MoeTest {};  // Rank 0 must see two devices.

}  // namespace weft::testing

#endif  // WEFT_MOE_CONFORMANCE_SUITE_H_
