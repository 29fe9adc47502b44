// What the fake of a vendor's library moves its data with. Ranks may be threads
// or processes, and talk over abstract Unix sockets.
//
// Like the real thing it checks nothing between ranks, and the first message of
// a pair blocks its launch until the peer launches its end. When a peer goes it
// notes an error, and then hangs until it is aborted. An aborted call sends its
// peers garbage, which they cannot tell from data.

#ifndef WEFT_TESTING_FAKES_FABRIC_H_
#define WEFT_TESTING_FAKES_FABRIC_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/base/file_descriptor.h"
#include "weft/process_group/collectives.h"
#include "weft/tensor/reduce.h"
#include "weft/testing/fakes/runtime.h"

namespace weft::testing::fake {

// One call of the library. Its memory is pinned or the GPU's.
struct Operation {
  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;
  // If `reduced` is not empty, one input of its size comes from each rank.
  MutableBytes reduced;
  Reduction reduction;
  bool point_to_point = false;
};

// One rank's communicator. Thread-safe.
class Fabric : public std::enable_shared_from_this<Fabric> {
 public:
  // Blocks until every rank has called.
  static absl::StatusOr<std::shared_ptr<Fabric>> Connect(
      const std::string& name, int rank, int size);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(sockets_.size()); }

  // Whether another rank passes the same. Every rank calls it, before a launch.
  bool Shares(size_t identity);

  // Queues operations that run at the same time, on the current GPU.
  bool Launch(void* stream, std::vector<Operation> operations);
  bool connecting() const { return connecting_; }

  // These end what is queued, a launch that is connecting, and both.
  void AbortKernels() { aborted_ = true; }
  void AbortConnecting() { closed_ = true; }
  void Abort() {
    AbortKernels();
    AbortConnecting();
  }

  void LoseLink() { lost_ = true; }
  bool lost() const { return lost_; }

 private:
  // The ends of a pair's two connections that a rank has asked for.
  enum End : uint8_t { kSending = 1, kReceiving = 2 };

  // Returns false if it was aborted.
  bool ConnectPairs(const std::vector<Operation>& operations);

  absl::Status Run(const std::vector<Operation>& operations);

  // In host memory. Returns false if it was aborted.
  bool Move(Step step);

  int rank_ = 0;
  std::vector<FileDescriptor> sockets_;
  std::vector<FileDescriptor> controls_;
  std::vector<uint8_t> own_ends_;
  std::vector<uint8_t> peer_ends_;
  std::atomic<bool> connecting_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> lost_ = false;
  std::atomic<int64_t> launched_ = 0;
  std::atomic<int64_t> finished_ = 0;
};

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_FABRIC_H_
