// Moves one chunk of a send, wherever its two ends have their memory.

#ifndef WEFT_PROCESS_GROUP_P2P_CHUNKS_H_
#define WEFT_PROCESS_GROUP_P2P_CHUNKS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/device_backend.h"
#include "weft/tensor/tensor.h"

namespace weft {

// Whether the device backend can carry `tensor` to or from `peer`, and that is
// worth the reservations' round trip. A message is `direct` if both ends say so
// and get their reservations; otherwise it crosses in host memory.
bool CanGoDirect(const Backend& backend, const Tensor& tensor, int peer);

// A large send goes in chunks of this size, taking turns with the others. One
// that is direct goes whole.
constexpr size_t ChunkSize(bool direct) { return direct ? SIZE_MAX : 4 << 20; }

// `data` is on `device`, and ready. It goes direct if there is a reservation.
absl::Status SendChunk(Backend& backend, int peer, Device& device, Bytes data,
                       DeviceBackend::Reservation reservation);
absl::Status ReceiveChunk(Backend& backend, int peer, Device& device,
                          MutableBytes data,
                          DeviceBackend::Reservation reservation);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_CHUNKS_H_
