// The ways of moving data between two clusters of two ranks that are compared.

#ifndef WEFT_TOOLS_COMPARISON_METHOD_H_
#define WEFT_TOOLS_COMPARISON_METHOD_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/net/endpoint.h"

namespace weft::comparison {

inline constexpr int kRanks = 4;
inline constexpr int kClusterSize = 2;

enum class Operation { kAllReduce, kBroadcast, kAllGather, kOneWay, kTwoWay };

// What a rank is told of the others.
struct Seat {
  int rank = 0;
  std::string address;     // Of its end of the link.
  Endpoint relay;          // Also serves as the store.
  Endpoint distant_relay;  // The same, behind a delay.
  std::string token;
};

struct Method {
  std::string name;
  Operation operation;
  // Works in place, in round `round`, which is also a broadcast's root modulo
  // the ranks.
  std::function<absl::Status(absl::Span<float> data, int round)> run;
};

// Every rank calls this at once, each on its own host, and gets the same list.
// The first two measure the bare link: one way, and both ways at once.
absl::StatusOr<std::vector<Method>> ConnectMethods(const Seat& seat);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_METHOD_H_
