#include "weft/process_group/ccl/ring_group.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/ccl/device_carrier.h"
#include "weft/process_group/core/scratch.h"
#include "weft/tensor/device/buffer_pool.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft::ccl {
namespace {

class RingBackend final : public Backend {
 public:
  explicit RingBackend(const std::shared_ptr<Communicator>& comm)
      : Backend(comm->rank(), comm->size()), device_(comm->device()) {
    auto carrier = std::make_unique<DeviceCarrier>(*this, comm,
                                                   DeviceCarrier::Use::kShared);
    carrier_ = carrier.get();
    Attach(std::move(carrier));
  }

  std::string name() const override { return carrier_->name(); }
  size_t inline_limit() const override { return 0; }

  // A library needs both ends of a message to give its length, so that goes
  // first. A last word from each sender says that it had not aborted.
  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    Step data;
    for (const Outgoing& each : sends) {
      if (!each.data.empty()) data.sends.push_back(each);
    }
    for (const Incoming& each : receives) {
      if (!each.data.empty()) data.receives.push_back(each);
    }
    std::vector<uint64_t> lengths(data.sends.size() + data.receives.size());
    uint64_t* next = lengths.data();
    Step words;
    for (const auto& [peer, bytes] : data.sends) {
      *next = bytes.size();
      words.sends.push_back({peer, BytesOf(*next++)});
    }
    const uint64_t* arrived = next;
    for (const auto& [peer, bytes] : data.receives) {
      words.receives.push_back(
          {peer, {reinterpret_cast<std::byte*>(next++), sizeof(*next)}});
    }
    WEFT_RETURN_IF_ERROR(Move(words));
    for (auto& [peer, bytes] : data.receives) {
      if (*arrived > bytes.size()) {
        return absl::DataLossError(
            absl::StrCat("rank ", peer, " sent a malformed length"));
      }
      bytes = bytes.first(*arrived++);
    }
    WEFT_RETURN_IF_ERROR(Move(data));
    return Move(words);
  }

  // One all-gather, in which every rank takes the room of the longest.
  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    const size_t room = header_room();
    const MutableBytes heard = headers_.Get(room * size());
    WEFT_ASSIGN_OR_RETURN(
        const std::shared_ptr<void> memory,
        Run(
            heard.size(),
            [&](MutableBytes host) { Encode(mine, &host[room * rank()]); },
            [&](Collectives& on, MutableBytes remote) {
              std::vector<MutableBytes> pieces(size());
              for (int peer = 0; peer < size(); ++peer) {
                pieces[peer] = remote.subspan(room * peer, room);
              }
              return on.AllGather(pieces[rank()], pieces);
            }));
    CopyBytes({static_cast<std::byte*>(memory.get()), heard.size()},
              heard.data());
    for (int peer = 0; peer < size(); ++peer) {
      Bytes bytes = heard.subspan(room * peer, room);
      WEFT_ASSIGN_OR_RETURN(all[peer], Decode(bytes));
    }
    return absl::OkStatus();
  }

  bool blocks() const override { return true; }

 private:
  // Takes the bytes that `fill` writes to the device, runs `call` on them, and
  // returns them as that left them.
  absl::StatusOr<std::shared_ptr<void>> Run(
      size_t bytes, absl::FunctionRef<void(MutableBytes)> fill,
      absl::FunctionRef<absl::Status(Collectives&, MutableBytes)> call) {
    WEFT_ASSIGN_OR_RETURN(StagingBuffer host,
                          StagingBuffer::Take(device_, bytes));
    WEFT_ASSIGN_OR_RETURN(
        const std::shared_ptr<void> memory,
        BufferPool::Of(device_)->Take(BufferPool::Memory::kDevice, bytes));
    const MutableBytes remote(static_cast<std::byte*>(memory.get()), bytes);
    fill(host.bytes());
    host.Copy(host.bytes(), remote.data());
    WEFT_RETURN_IF_ERROR(host.Finish());
    absl::Status status =
        carrier_->RunAlone([&](Collectives& on) { return call(on, remote); });
    if (!status.ok()) {
      // A borrowed communicator is never aborted, so its call may yet run.
      BufferPool::Abandon(memory);
      return status;
    }
    host.Copy(remote, host.bytes().data());
    WEFT_RETURN_IF_ERROR(host.Finish());
    return host.owner();
  }

  // Messages in host memory, whose two ends have equal sizes. They lie on the
  // device back to back, the sends first.
  absl::Status Move(const Step& step) {
    size_t sent = 0;
    size_t received = 0;
    for (const Outgoing& each : step.sends) sent += each.data.size();
    for (const Incoming& each : step.receives) received += each.data.size();
    const auto fill = [&](MutableBytes host) {
      for (const auto& [peer, data] : step.sends) {
        CopyBytes(data, host.data());
        host.remove_prefix(data.size());
      }
    };
    const auto exchange = [&](Collectives& on, MutableBytes rest) {
      Step remote = step;
      const auto place = [&](auto& message) {
        message.data = rest.first(message.data.size());
        rest.remove_prefix(message.data.size());
      };
      std::ranges::for_each(remote.sends, place);
      std::ranges::for_each(remote.receives, place);
      return on.Exchange(remote.sends, remote.receives);
    };
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory,
                          Run(sent + received, fill, exchange));
    const std::byte* next = static_cast<std::byte*>(memory.get()) + sent;
    for (const auto& [peer, data] : step.receives) {
      CopyBytes({std::exchange(next, next + data.size()), data.size()},
                data.data());
    }
    return absl::OkStatus();
  }

  Device& device_;
  DeviceCarrier* carrier_ = nullptr;
  Scratch headers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ProcessGroup>> CreateRingGroup(
    const std::shared_ptr<Communicator>& comm, absl::Duration timeout) {
  std::vector<Member> members(comm->size());
  for (int rank = 0; rank < comm->size(); ++rank) members[rank].job_rank = rank;
  return ProcessGroup::Create(absl::StrCat("ring ", comm->ring_id()),
                              std::move(members),
                              std::make_unique<RingBackend>(comm), timeout);
}

}  // namespace weft::ccl
