// Frames over a group's Gloo connections, for its sends and receives.
//
// Each peer has receives of its own, and nothing waits for one that has not
// ended: Gloo's I/O thread says when one has, and a listener thread takes it.
// So a peer that stops, even within a frame, holds up no other. Nothing waits
// for a send either. Its copy is kept until the peer acknowledges it, which the
// peer's listener does whether or not that rank polls.
//
// A Gloo that cannot be observed (see pair.h) takes a thread for each peer.

#ifndef WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/base/mutex.h"
#include "weft/process_group/gloo/calls.h"
#include "weft/process_group/transport.h"

namespace weft::gloo {

class GlooTransport final : public Transport {
 public:
  // `context` is connected to `peers`, by pairs from CreatePair. It is of no
  // use once the transport has been destroyed.
  static absl::StatusOr<std::unique_ptr<GlooTransport>> Start(
      std::shared_ptr<Context> context, const std::vector<int>& peers);
  ~GlooTransport() override;

  std::string name() const override { return "gloo"; }
  bool wakes() const override { return true; }
  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override;
  absl::Status Poll(Handler handler) override;
  bool Flush(int peer, Filter matters) override;

  bool Reaches(int peer) const { return peers_[peer] != nullptr; }

  // Has the listener close them all, since Gloo takes up to 10 ms for each.
  // From any thread.
  void CloseConnections();

 private:
  class Peer;

  explicit GlooTransport(std::shared_ptr<Context> context);

  void Listen();
  // Has the listener look at `peer`.
  void Schedule(Peer& peer) ABSL_LOCKS_EXCLUDED(mutex_);
  void Fail(const absl::Status& error) ABSL_LOCKS_EXCLUDED(mutex_);

  const std::shared_ptr<Context> context_;
  std::vector<std::unique_ptr<Peer>> peers_;  // By rank. Null if unconnected.
  std::atomic<int> unpolled_ = 0;             // Frames, from all peers.
  std::atomic<bool> failed_ = false;

  // Gloo's I/O thread takes it, so it is never held in a call to Gloo.
  Mutex mutex_;
  CondVar changed_;
  std::vector<Peer*> scheduled_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_
