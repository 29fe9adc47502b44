// What a job gives the Gloo transport. This header needs no Gloo.

#ifndef WEFT_PROCESS_GROUP_GLOO_OPTIONS_H_
#define WEFT_PROCESS_GROUP_GLOO_OPTIONS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "weft/net/port_range.h"

namespace weft {

class Engine;
class Store;

namespace gloo {

// Runs a task that calls the store, without waiting for it.
using Background = std::function<void(absl::AnyInvocable<void()> task)>;

struct Options {
  int rank = 0;
  int size = 0;
  std::vector<int> cluster;  // The ranks of this one's, ascending.
  std::string address;       // Numeric, and of this host: see net/address.h.
  std::optional<PortRange> ports;
  absl::Duration timeout;          // How long a host may be out of reach.
  std::shared_ptr<Engine> engine;  // That of the groups which use it.
  std::shared_ptr<Store> store;    // It must hold nothing else.
  Background background;
};

}  // namespace gloo
}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_GLOO_OPTIONS_H_
