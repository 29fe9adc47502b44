#include "weft/process_group/p2p/chunks.h"

#include <utility>

#include "weft/base/status_macros.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft {

bool CanGoDirect(const Backend& backend, const Tensor& tensor, int peer) {
  constexpr size_t kSmallest = 256 << 10;
  const DeviceBackend* const carrier = backend.device_backend();
  return carrier != nullptr && &carrier->device() == &tensor.device() &&
         tensor.nbytes() >= kSmallest && carrier->Reaches(peer);
}

absl::Status SendChunk(Backend& backend, int peer, Device& device, Bytes data,
                       DeviceBackend::Reservation reservation) {
  if (reservation != nullptr) {
    return backend.device_backend()->SendChunk(peer, data,
                                               std::move(reservation));
  }
  if (&device == &Device::Host()) {
    return backend.Transfer(Channel::kChunk, {{peer, data}}, {});
  }
  WEFT_ASSIGN_OR_RETURN(StagingBuffer buffer,
                        StagingBuffer::Take(device, data.size()));
  buffer.Copy(data, buffer.bytes().data());
  WEFT_RETURN_IF_ERROR(buffer.Finish());
  return backend.Transfer(Channel::kChunk, {{peer, buffer.bytes()}}, {});
}

absl::Status ReceiveChunk(Backend& backend, int peer, Device& device,
                          MutableBytes data,
                          DeviceBackend::Reservation reservation) {
  if (reservation != nullptr) {
    return backend.device_backend()->ReceiveChunk(peer, data,
                                                  std::move(reservation));
  }
  if (&device == &Device::Host()) {
    return backend.Transfer(Channel::kChunk, {}, {{peer, data}});
  }
  WEFT_ASSIGN_OR_RETURN(StagingBuffer buffer,
                        StagingBuffer::Take(device, data.size()));
  WEFT_RETURN_IF_ERROR(
      backend.Transfer(Channel::kChunk, {}, {{peer, buffer.bytes()}}));
  buffer.Copy(buffer.bytes(), data.data());
  return buffer.Finish();
}

}  // namespace weft
