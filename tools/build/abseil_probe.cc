// Its symbols say which types Abseil takes from std: see BUILD.bazel.

#include "absl/base/config.h"

// NOLINTBEGIN
#ifndef ABSL_USES_STD_ORDERING
int weft_abseil_has_its_own_ORDERING = 1;
#endif
#ifndef ABSL_USES_STD_SOURCE_LOCATION
int weft_abseil_has_its_own_SOURCE_LOCATION = 1;
#endif
// NOLINTEND
