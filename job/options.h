// What a process must know to join a job, and how it is read from the
// environment. docs/launching.md describes each variable.

#ifndef WEFT_JOB_OPTIONS_H_
#define WEFT_JOB_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"
#include "weft/process_group/process_group.h"

namespace weft {

namespace ccl {
class Vendor;
}  // namespace ccl

class BackendFactory;
class LauncherStore;
class MpiRuntime;
class Rendezvous;

// What carries data inside a cluster.
enum class BackendKind : uint8_t {
  // Shared memory inside a host, and Gloo between hosts. If each rank has a GPU
  // of its own, NCCL for the tensors that are there.
  kAuto,
  kShm,
  kGloo,
  kMpi,
  // As kAuto, but it is an error if that vendor's library cannot be used.
  kNccl,
  kRccl,
  kHccl,
  kBkcl,
  kCncl,
  kCustom,  // The program's own: see JobOptions::connect.
};

std::string_view Name(BackendKind kind);
absl::StatusOr<BackendKind> ParseBackendKind(std::string_view text);

// Which accelerator a rank uses.
struct DeviceChoice {
  // Takes "auto", "host" or "cpu", "gpu", "cuda", "cuda:1" and "1", and
  // likewise "hip", "npu", "xpu" and "mlu".
  static absl::StatusOr<DeviceChoice> Parse(std::string_view text);

  // "auto" takes one if there is one. Also "host", "gpu", or a vendor's name.
  std::string kind = "auto";
  // By default, the ranks of a host take its devices in turn.
  std::optional<int> index;
};

// As far as the figures in docs/performance.md reach.
inline constexpr int kMaxWorldSize = 4096;

struct JobOptions {
  // Reads the variables below, or those of torchrun, Open MPI, MPICH or Slurm.
  // With none, the job is a world of one. Spaces and quotes around a value are
  // dropped, and an empty variable counts as unset.
  static absl::StatusOr<JobOptions> FromEnvironment();

  // The same, from another source. `lookup` gives null for an unset variable.
  static absl::StatusOr<JobOptions> FromVariables(
      absl::FunctionRef<const char*(const char* name)> lookup);

  int rank = 0;        // WEFT_RANK
  int world_size = 1;  // WEFT_WORLD_SIZE

  // WEFT_STORE. Rank 0 serves it, unless WEFT_STORE_EXTERNAL says that it is
  // running already, as under weft_run.
  std::optional<Endpoint> store;
  bool store_is_external = false;

  // WEFT_RELAY. Takes the place of the store, and carries all traffic between
  // clusters.
  std::optional<Endpoint> relay;

  // WEFT_TOKEN: the secret that admits the job's ranks. Required to listen
  // beyond loopback.
  std::string token;

  // WEFT_JOB: keeps jobs apart on a shared store or relay.
  std::string name;

  // WEFT_CLUSTER: ranks with equal labels form a cluster.
  std::string cluster;

  // WEFT_HOST: only ranks with equal labels try to share memory. By default,
  // the hostname.
  std::string host;

  // WEFT_BACKEND. The ranks of a cluster must agree on it.
  BackendKind backend = BackendKind::kAuto;

  // A backend of the program's own, for the ranks of this cluster, which must
  // all set it. Each calls it once, if the cluster has more than one. It takes
  // the place of `auto`. See process_group/backend_factory.h.
  std::function<absl::StatusOr<BackendFactory>(const Rendezvous& cluster)>
      connect;

  DeviceChoice device;  // WEFT_DEVICE

  // WEFT_INTERFACE: the interface, address or hostname to listen on, or a list
  // with commas, of which the first that this host has is used. By default, the
  // local address of the route to the store.
  std::string interface;

  // WEFT_PORTS: the only ports on which this rank listens, apart from one that
  // `store` names. By default, any that the kernel gives.
  std::optional<PortRange> ports;

  // WEFT_TIMEOUT: for joining, for making a group, and for each call.
  absl::Duration timeout = kDefaultTimeout;

  // WEFT_DUMP_DIR: a folder in which a group that fails leaves its history.
  std::string dump_directory;

  // With no store or relay, rank 0 serves a store on a free port, makes a
  // token, and passes both on through the first of these that is set:
  // `announce`, `launcher_store`, `torchrun_store` and MPI.
  //
  // Every rank calls `announce` once, and gets the text that rank 0 passed.
  std::function<absl::StatusOr<std::string>(std::string_view text)> announce;
  std::shared_ptr<LauncherStore> launcher_store;  // See job/launcher_store.h.
  std::optional<Endpoint> torchrun_store;
  // Whether the launcher has said that it runs every rank on one host. Such a
  // store then listens on loopback.
  bool single_host = false;

  // See job/mpi.h. Null means MPI_COMM_WORLD if the program links //job:mpi.
  std::shared_ptr<MpiRuntime> mpi;

  // Whose accelerators to look for. Null means the first vendor of this build
  // that has one. Keep it as long as any of the job's groups.
  std::shared_ptr<ccl::Vendor> vendor;
};

}  // namespace weft

#endif  // WEFT_JOB_OPTIONS_H_
