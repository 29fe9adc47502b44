// Joins unlike backends into one: each part of a topology has an inner backend
// of its own, and a cross backend links ranks of different parts. An inner
// backend may itself be a heter backend, which is how hosts nest in clusters.
//
// Reductions combine ranks inside each part first, then the parts in order.

#ifndef WEFT_HETER_HETER_BACKEND_H_
#define WEFT_HETER_HETER_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/heter/topology.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"

namespace weft::heter {

// `inner` spans this rank's part, in order. `cross` spans all ranks, but needs
// only Transfer and RouteTo, and only between parts. Every rank must pass the
// same topology. This takes no step of the rendezvous, so nothing checks that.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, Topology topology,
    std::unique_ptr<Backend> inner, std::unique_ptr<Backend> cross);

}  // namespace weft::heter

#endif  // WEFT_HETER_HETER_BACKEND_H_
