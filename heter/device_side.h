// A heter backend's way with an accelerator's memory, for a part whose inner
// backend has a device backend. Only what crosses between parts is staged.

#ifndef WEFT_HETER_DEVICE_SIDE_H_
#define WEFT_HETER_DEVICE_SIDE_H_

#include <memory>

#include "weft/heter/link_worker.h"
#include "weft/heter/topology.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/device_backend.h"

namespace weft::heter {

// `host` is the heter backend, which owns the rest.
std::unique_ptr<DeviceBackend> CreateDeviceSide(Backend& host,
                                                const Topology& topology,
                                                DeviceBackend& inner,
                                                Backend& cross,
                                                LinkWorker& link_worker);

}  // namespace weft::heter

#endif  // WEFT_HETER_DEVICE_SIDE_H_
