#include "weft/tools/comparison/own_gloo.h"

#include <sched.h>

#include <future>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/tensor/reduce.h"
#include "weft/tools/comparison/gloo_headers.h"

namespace weft::comparison {
namespace {

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

class StoreAdapter final : public ::gloo::rendezvous::Store {
 public:
  explicit StoreAdapter(weft::Store& store) : store_(store) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    Require(store_.Set(absl::StrCat("gloo/", key), {data.data(), data.size()}));
  }
  std::vector<char> get(const std::string& key) override {
    const absl::StatusOr<std::string> value =
        store_.Get(absl::StrCat("gloo/", key), absl::Minutes(1));
    Require(value.status());
    return {value->begin(), value->end()};
  }
  using ::gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  weft::Store& store_;
};

}  // namespace

OwnGloo::OwnGloo(int rank, int size, const std::string& address, Store& store) {
  // The I/O thread takes its policy from the thread that makes the device.
  std::shared_ptr<::gloo::transport::Device> device =
      std::async(std::launch::async, [&] {
        const sched_param priority = {};
        sched_setscheduler(0, SCHED_BATCH, &priority);
        return ::gloo::transport::tcp::CreateDevice(address.c_str());
      }).get();
  const auto context =
      std::make_shared<::gloo::rendezvous::Context>(rank, size);
  StoreAdapter adapter(store);
  context->connectFullMesh(adapter, device);
  context_ = context;
}

void OwnGloo::Barrier() const {
  ::gloo::BarrierOptions options(context_);
  ::gloo::barrier(options);
}

void OwnGloo::Sum(const Tensor& in, const Tensor& out) const {
  ::gloo::AllreduceOptions options(context_);
  if (in.data() != out.data())
    options.setInput(static_cast<float*>(in.data()), in.numel());
  options.setOutput(static_cast<float*>(out.data()), out.numel());
  options.setReduceFunction(
      [](void* sum, const void* a, const void* b, size_t elements) {
        Reduce({}, {a, b}, sum, elements);
      });
  ::gloo::allreduce(options);
}

}  // namespace weft::comparison
