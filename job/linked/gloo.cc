#include "weft/job/linked/linked.h"
#include "weft/process_group/gloo/gloo_transport.h"

namespace weft {

GlooFactory* LinkedGlooFactory() { return gloo::CreateTransport; }

}  // namespace weft
