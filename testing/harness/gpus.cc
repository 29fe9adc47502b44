#include "weft/testing/harness/gpus.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/job/linked/linked.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/process.h"

namespace weft::testing {

int CountGpus() {
  static const int count = std::max(
      Process::Fork([] { return cuda::CountDevices().value_or(0); }).Wait(), 0);
  return count;
}

Layout WithGpus(Layout layout, std::string ranks) {
  if (CountGpus() == 0 && MaySkipFor(absl::NotFoundError("no GPU"))) {
    layout.skip = "there is no GPU";
  }
  layout.real_hardware = true;
  layout.vendor = [ranks = std::move(ranks)](int rank) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/1);
    return ranks[rank] == '-' ? nullptr : LinkedCudaVendor();
  };
  return layout;
}

Layout OnNccl(int size) {
  const bool shares = size > std::max(CountGpus(), 1);
  Layout layout =
      WithGpus({absl::StrCat("Nccl", size, shares ? "SharingGpus" : ""),
                AsProcesses,
                std::string(size, 'a'),
                "",
                {BackendKind::kNccl}},
               std::string(size, 'g'));
  if (!shares) return layout;
  // NCCL reads it once in a process, and this one has yet to call NCCL.
  layout.vendor = [vendor = layout.vendor](int rank) {
    setenv("NCCL_HOSTID", absl::StrCat("weft-", rank).c_str(), /*overwrite=*/1);
    setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/1);
    return vendor(rank);
  };
  return layout;
}

}  // namespace weft::testing
