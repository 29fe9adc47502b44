#include "weft/job/linked/linked.h"
#include "weft/process_group/gloo/gloo_backend.h"

namespace weft {

GlooFactory* LinkedGlooFactory() { return gloo::CreateBackend; }

}  // namespace weft
