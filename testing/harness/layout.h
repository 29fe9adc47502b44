// Where a test's ranks pretend to be, and how they are started.

#ifndef WEFT_TESTING_HARNESS_LAYOUT_H_
#define WEFT_TESTING_HARNESS_LAYOUT_H_

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "weft/job/options.h"

namespace weft::testing {

struct Layout;

// What one rank of a test does, given the options that would join it to the
// rest.
using RankBody = std::function<void(JobOptions options)>;

// Runs `body` once for each rank, and returns when all have ended.
using Launch = void (*)(const Layout& layout, const RankBody& body);

struct Layout {
  int size() const { return static_cast<int>(clusters.size()); }

  // All but what a launcher adds: the store and the token.
  JobOptions OptionsFor(int rank) const;

  friend std::ostream& operator<<(std::ostream& out, const Layout& layout) {
    return out << layout.name;
  }

  std::string name;
  Launch launch = nullptr;
  // One character for each rank, so "abab" is two interleaved clusters of two.
  std::string clusters;
  // Likewise, within a cluster. Empty puts each cluster on one host.
  std::string hosts;
  // For clusters 'a', 'b' and so on. The rest are kAuto.
  std::vector<BackendKind> backends;
  bool relay = false;
  // Whether rank 0 serves the store, as it does when ranks are started by hand.
  bool rank_zero_serves = false;
  // Called in each rank: its accelerators, or null. The rank keeps its tensors
  // on one of them.
  std::function<std::shared_ptr<ccl::Vendor>(int rank)> vendor;
  // A real library reduces in an order of its own, so floats then get
  // values that add up exactly in any order.
  bool real_hardware = false;
  // Why this machine cannot run the layout, if it cannot.
  std::string skip;
  // Called by AsProcesses once the ranks have ended, with the options of one,
  // while a store or relay that they did not serve is still up.
  std::function<void(const JobOptions& options)> afterwards;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_LAYOUT_H_
