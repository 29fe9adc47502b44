#include "weft/heter/device_side.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/heter/pipeline.h"
#include "weft/process_group/core/staging.h"

namespace weft::heter {
namespace {

class DeviceSide final : public DeviceBackend {
 public:
  DeviceSide(Backend& host, const Topology& topology, DeviceBackend& inner,
             Backend& cross, LinkWorker& link_worker)
      : topology_(topology),
        part_(topology.part_of(host.rank())),
        inner_(inner),
        cross_(cross),
        pipeline_(topology, inner, cross, link_worker, &inner.device()),
        staged_(host, host.rank(), host.size(), &inner.device()) {}

  std::string name() const override {
    return absl::StrCat("heter(", inner_.name(), ", ", cross_.name(), ")");
  }
  Device& device() const override { return inner_.device(); }
  std::shared_ptr<ccl::Communicator> communicator() const override {
    return inner_.communicator();
  }
  Launcher* launcher() override { return nullptr; }

  // A device cannot widen its inputs, and its part of an average is a sum.
  bool CanReduce(DType dtype, ReduceOp op) const override {
    return PartialType({op, dtype, dtype}) == dtype &&
           inner_.CanReduce(dtype, op == ReduceOp::kAvg ? ReduceOp::kSum : op);
  }

  absl::Status Copy(Bytes from, std::byte* to) override {
    return inner_.Copy(from, to);
  }
  absl::Status Broadcast(MutableBytes data, int root) override {
    return pipeline_.Broadcast(data, root);
  }
  absl::Status AllGather(Bytes in,
                         absl::Span<const MutableBytes> out) override {
    return pipeline_.AllGather(in, out);
  }
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override {
    return pipeline_.ReduceScatter(in, out, reduction);
  }
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override {
    return pipeline_.ReduceTo(root, in, out, reduction);
  }

  // To the host's algorithm, the pieces inside the part are empty at both ends.
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override {
    std::vector<Bytes> across_in(in.begin(), in.end());
    std::vector<MutableBytes> across_out(out.begin(), out.end());
    std::vector<Bytes> inside_in;
    std::vector<MutableBytes> inside_out;
    for (const int rank : topology_.ranks(part_)) {
      inside_in.push_back(std::exchange(across_in[rank], {}));
      inside_out.push_back(std::exchange(across_out[rank], {}));
    }
    WEFT_RETURN_IF_ERROR(inner_.AllToAll(inside_in, inside_out, longest));
    return staged_.AllToAll(across_in, across_out, longest);
  }

  absl::Status Exchange(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    const auto out = topology_.Route(sends, part_);
    const auto in = topology_.Route(receives, part_);
    WEFT_RETURN_IF_ERROR(inner_.Exchange(out.inside, in.inside));
    return staged_.Exchange(out.across, in.across);
  }

  bool Reaches(int peer) const override {
    return topology_.part_of(peer) == part_ &&
           inner_.Reaches(topology_.local_rank(peer));
  }
  Reservation Reserve() override { return inner_.Reserve(); }
  absl::Status Send(int peer, Bytes data, Reservation reservation) override {
    return inner_.Send(topology_.local_rank(peer), data,
                       std::move(reservation));
  }
  absl::Status Receive(int peer, MutableBytes data,
                       Reservation reservation) override {
    return inner_.Receive(topology_.local_rank(peer), data,
                          std::move(reservation));
  }

  void Abort() override { inner_.Abort(); }
  void Flush() override { inner_.Flush(); }

 private:
  const Topology& topology_;
  const int part_;
  DeviceBackend& inner_;
  Backend& cross_;
  Pipeline pipeline_;
  Staging staged_;
};

}  // namespace

std::unique_ptr<DeviceBackend> CreateDeviceSide(Backend& host,
                                                const Topology& topology,
                                                DeviceBackend& inner,
                                                Backend& cross,
                                                LinkWorker& link_worker) {
  return std::make_unique<DeviceSide>(host, topology, inner, cross,
                                      link_worker);
}

}  // namespace weft::heter
