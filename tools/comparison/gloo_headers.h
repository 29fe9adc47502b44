// Gloo's headers, as system headers, so that their warnings are not Weft's.

#ifndef WEFT_TOOLS_COMPARISON_GLOO_HEADERS_H_
#define WEFT_TOOLS_COMPARISON_GLOO_HEADERS_H_

#pragma GCC system_header

#include "gloo/allreduce.h"
#include "gloo/barrier.h"
#include "gloo/rendezvous/context.h"
#include "gloo/rendezvous/store.h"
#include "gloo/transport/tcp/device.h"

#endif  // WEFT_TOOLS_COMPARISON_GLOO_HEADERS_H_
