// Gloo's TCP pairs, made safe against a peer that goes while they connect, and
// able to listen on a chosen port.

#ifndef WEFT_PROCESS_GROUP_GLOO_PAIR_H_
#define WEFT_PROCESS_GROUP_GLOO_PAIR_H_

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

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_PAIR_H_
