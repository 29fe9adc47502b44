#include "weft/process_group/core/staging.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "absl/time/time.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft {
namespace {

// The window of a tensor that is not split among the ranks. Between windows a
// backend's own pipeline runs dry, so it is many times that one's chunk.
constexpr size_t kWholeWindow = 8 << 20;

template <typename Pieces>
size_t Total(const Pieces& pieces) {
  size_t total = 0;
  for (const auto& piece : pieces) total += piece.size();
  return total;
}

MutableBytes TakeFront(MutableBytes& room, size_t size) {
  return std::exchange(room, room.subspan(size)).first(size);
}

}  // namespace

absl::Status Staging::Run(size_t windows, Cut cut, Carry carry) {
  if (device_ != nullptr && windows > 0) return RunStaged(windows, cut, carry);
  for (size_t window = 0; window < windows; ++window) {
    WEFT_RETURN_IF_ERROR(carry(window, cut(window)));
  }
  return absl::OkStatus();
}

absl::Status Staging::RunStaged(size_t windows, Cut cut, Carry carry) {
  const Memory first = cut(0);
  const size_t in_size = Total(first.in);
  const size_t out_size = Total(first.out);
  const size_t slot_size = in_size + out_size;
  WEFT_ASSIGN_OR_RETURN(
      StagingBuffer buffer,
      StagingBuffer::Take(*device_, slot_size * std::min<size_t>(windows, 2)));
  const MutableBytes pinned = buffer.bytes();

  // Windows take turns in two slots. The stream runs in order, so once a window
  // is loaded, the one that had the slot before has been stored.
  struct Slot {
    Memory device;
    Memory host;
    std::unique_ptr<Event> loaded;
  };
  std::array<Slot, 2> slots;
  const auto load = [&](size_t window) -> absl::Status {
    Slot& slot = slots[window % 2] = {.device = cut(window)};
    MutableBytes in = pinned.subspan(window % 2 * slot_size, in_size);
    MutableBytes out = pinned.subspan(window % 2 * slot_size + in_size);
    for (const Bytes piece : slot.device.in) {
      buffer.Copy(piece, in.data());
      slot.host.in.push_back(TakeFront(in, piece.size()));
    }
    for (const Bytes piece : slot.device.out) {
      slot.host.out.push_back(TakeFront(out, piece.size()));
    }
    WEFT_ASSIGN_OR_RETURN(slot.loaded, buffer.Mark());
    return absl::OkStatus();
  };
  const auto run = [&](size_t window) -> absl::Status {
    if (window + 1 < windows) WEFT_RETURN_IF_ERROR(load(window + 1));
    const Slot& slot = slots[window % 2];
    WEFT_RETURN_IF_ERROR(slot.loaded->Wait(absl::InfiniteDuration()));
    WEFT_RETURN_IF_ERROR(carry(window, slot.host));
    for (size_t i = 0; i < slot.host.out.size(); ++i) {
      buffer.Copy(slot.host.out[i], slot.device.out[i].data());
    }
    return absl::OkStatus();
  };

  absl::Status status = load(0);
  for (size_t window = 0; status.ok() && window < windows; ++window) {
    status = run(window);
  }
  status.Update(buffer.Finish());
  return status;
}

absl::Status Staging::RunPieces(absl::Span<const Bytes> in,
                                absl::Span<const MutableBytes> out,
                                size_t longest, size_t size, Carry carry) {
  const auto cut = [&](size_t window) {
    Memory memory = {{in.begin(), in.end()}, {out.begin(), out.end()}};
    for (auto& piece : memory.in) piece = Window(piece, window * size, size);
    for (auto& piece : memory.out) piece = Window(piece, window * size, size);
    return memory;
  };
  return Run((longest + size - 1) / size, cut, carry);
}

absl::Status Staging::Copy(Bytes from, std::byte* to) {
  if (device_ == nullptr) return next_.Copy(from, to);
  if (from.empty() || from.data() == to) return absl::OkStatus();
  return device_->Copy(from.data(), to, from.size());
}

absl::Status Staging::Broadcast(MutableBytes data, int root) {
  const bool is_root = rank_ == root;
  return RunPieces(
      {is_root ? data : Bytes()}, {is_root ? MutableBytes() : data},
      data.size(), kWholeWindow, [&](size_t, const Memory& memory) {
        // The root's memory is only read.
        const MutableBytes source(const_cast<std::byte*>(memory.in[0].data()),
                                  memory.in[0].size());
        return next_.Broadcast(is_root ? source : memory.out[0], root);
      });
}

absl::Status Staging::AllGather(Bytes in, absl::Span<const MutableBytes> out) {
  return RunPieces({in}, out, Longest(out), StepSize(size_),
                   [&](size_t, const Memory& memory) {
                     return next_.AllGather(memory.in[0], memory.out);
                   });
}

absl::Status Staging::AllToAll(absl::Span<const Bytes> in,
                               absl::Span<const MutableBytes> out,
                               size_t longest) {
  const size_t size = StepSize(size_);
  return RunPieces(
      in, out, longest, size, [&](size_t window, const Memory& memory) {
        return next_.AllToAll(memory.in, memory.out,
                              std::min(size, longest - window * size));
      });
}

absl::Status Staging::Exchange(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives) {
  // Every backend cuts an exchange at these points anyway.
  if (device_ == nullptr) return next_.Exchange(sends, receives);
  const std::vector<Step> steps =
      CutIntoSteps(sends, receives, size_, StepSize(size_));
  const auto cut = [&](size_t window) {
    Memory memory;
    for (const auto& each : steps[window].sends) memory.in.push_back(each.data);
    for (const auto& each : steps[window].receives)
      memory.out.push_back(each.data);
    return memory;
  };
  return Run(steps.size(), cut, [&](size_t window, const Memory& memory) {
    Step step = steps[window];
    for (size_t i = 0; i < memory.in.size(); ++i)
      step.sends[i].data = memory.in[i];
    for (size_t i = 0; i < memory.out.size(); ++i)
      step.receives[i].data = memory.out[i];
    return next_.Exchange(step.sends, step.receives);
  });
}

absl::Status Staging::ReduceScatter(absl::Span<const Bytes> in,
                                    MutableBytes out,
                                    const Reduction& reduction) {
  return RunPieces(in, {out}, Longest(in), StepSize(size_),
                   [&](size_t, const Memory& memory) {
                     return next_.ReduceScatter(memory.in, memory.out[0],
                                                reduction);
                   });
}

absl::Status Staging::ReduceTo(int root, Bytes in, MutableBytes out,
                               const Reduction& reduction) {
  return RunPieces(
      {in}, {out}, in.size(), kWholeWindow, [&](size_t, const Memory& memory) {
        return next_.ReduceTo(root, memory.in[0], memory.out[0], reduction);
      });
}

}  // namespace weft
