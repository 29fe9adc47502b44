// How a job finds the optional libraries that its program has.
//
// Each has one weak function, which an alwayslink target defines. A build flag
// adds that target to the program, or for MPI the user does. Without it the
// function's address is null, and the caller's error says how to get it:
//
//   if (&LinkedGlooFactory == nullptr) return
//   absl::FailedPreconditionError(...);
//
// None of the functions starts its library.

#ifndef WEFT_JOB_LINKED_LINKED_H_
#define WEFT_JOB_LINKED_LINKED_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/job/mpi_runtime.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/process_group/gloo/options.h"
#include "weft/process_group/transport.h"

namespace weft {

// The type of gloo::CreateTransport.
using GlooFactory = absl::StatusOr<std::shared_ptr<Transport>>(gloo::Options);

[[gnu::weak]] GlooFactory* LinkedGlooFactory();

// For MPI_COMM_WORLD.
[[gnu::weak]] std::shared_ptr<MpiRuntime> LinkedMpiRuntime();

[[gnu::weak]] std::shared_ptr<ccl::Vendor> LinkedCudaVendor();
[[gnu::weak]] std::shared_ptr<ccl::Vendor> LinkedRcclVendor();
[[gnu::weak]] std::shared_ptr<ccl::Vendor> LinkedHcclVendor();
[[gnu::weak]] std::shared_ptr<ccl::Vendor> LinkedBkclVendor();
[[gnu::weak]] std::shared_ptr<ccl::Vendor> LinkedCnclVendor();

}  // namespace weft

#endif  // WEFT_JOB_LINKED_LINKED_H_
