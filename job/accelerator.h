// Finds the accelerator that a rank is to use, and its collective library.

#ifndef WEFT_JOB_ACCELERATOR_H_
#define WEFT_JOB_ACCELERATOR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/job/options.h"
#include "weft/process_group/ccl/vendor.h"

namespace weft {

struct Accelerator {
  std::shared_ptr<ccl::Vendor> vendor;    // Keeps the device alive.
  Device* device = nullptr;               // Null if the rank has none.
  std::shared_ptr<ccl::Library> library;  // Null if it will not use one.
};

// The vendor whose devices the rank will use, or null for none. What is missing
// is an error only if the options ask for it.
absl::StatusOr<std::shared_ptr<ccl::Vendor>> FindVendor(
    const JobOptions& options);

// `options.vendor` is what FindVendor gave. Unless the options name a device,
// the ranks of a host take them in turn, and this rank is number `local_rank`.
absl::StatusOr<Accelerator> FindAccelerator(const JobOptions& options,
                                            int local_rank);

}  // namespace weft

#endif  // WEFT_JOB_ACCELERATOR_H_
