// Gloo's own all-reduce, over loopback. Weft only introduces the ranks.

#include "weft/base/status_macros.h"
#include "weft/tools/comparison/library.h"
#include "weft/tools/comparison/own_gloo.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

class Gloo final : public Library {
 public:
  Gloo(const Place& place, Store& store)
      : gloo_(place.rank, place.size, "127.0.0.1", store) {}

  absl::Status Barrier() override {
    gloo_.Barrier();
    return absl::OkStatus();
  }

  Runner Bind(const Call& call) override {
    if (call.kind != Kind::kAllReduce || !call.is_plain()) return nullptr;
    return [&](int) {
      gloo_.Sum(call.ins[0], call.outs[0]);
      return absl::OkStatus();
    };
  }

 private:
  OwnGloo gloo_;
};

absl::Status Run(const Place& place) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::FromEnvironment());
  Gloo library(place, job->store());
  return ServeCollectives(place, library);
}

}  // namespace
}  // namespace weft::comparison

int main() { return weft::comparison::RunWorker(weft::comparison::Run); }
