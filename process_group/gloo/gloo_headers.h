// Gloo's headers, as system headers, so that their warnings are not Weft's.

#ifndef WEFT_PROCESS_GROUP_GLOO_GLOO_HEADERS_H_
#define WEFT_PROCESS_GROUP_GLOO_GLOO_HEADERS_H_

#pragma GCC system_header

#include "gloo/common/error.h"
#include "gloo/transport/tcp/buffer.h"
#include "gloo/transport/tcp/device.h"
#include "gloo/transport/tcp/pair.h"

#endif  // WEFT_PROCESS_GROUP_GLOO_GLOO_HEADERS_H_
