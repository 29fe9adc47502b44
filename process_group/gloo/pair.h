// Gloo's TCP pairs, made safe against a peer that goes while they connect, able
// to listen on a chosen port, and able to tell when a receive has ended.

#ifndef WEFT_PROCESS_GROUP_GLOO_PAIR_H_
#define WEFT_PROCESS_GROUP_GLOO_PAIR_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gloo/transport/context.h"
#include "gloo/transport/device.h"
#include "gloo/transport/pair.h"

namespace weft::gloo {

// Does what context.createPair(peer) does, for a context of the TCP `device`,
// and throws likewise. But what the pair throws on Gloo's I/O thread, as it
// does on accepting a connection that has been reset, fails the pair instead of
// ending the process.
void CreatePair(::gloo::transport::Device& device,
                ::gloo::transport::Context& context, int peer);

// Has a new pair from CreatePair listen on a copy of the socket `listener`, in
// place of the one that Gloo gave it. Throws, as it does if this Gloo's pairs
// cannot be reached into.
void ReplaceListener(::gloo::transport::Pair& pair, int listener);

// Called on Gloo's I/O thread. It must not call Gloo, wait for a thread that
// does, or throw.
class PairObserver {
 public:
  // So many more receives have ended, and waitRecv will not block for them.
  virtual void OnReceived(uint64_t slot, size_t count) = 0;
  virtual void OnLost() = 0;

 protected:
  ~PairObserver() = default;
};

// Tells `observer` of the receives from this peer on `slots`. Null ends that,
// and waits for a call in progress. Returns false, having done nothing, if this
// Gloo's pairs cannot be reached into.
bool Observe(::gloo::transport::Pair& pair, PairObserver* observer,
             const std::vector<uint64_t>& slots = {});

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_PAIR_H_
