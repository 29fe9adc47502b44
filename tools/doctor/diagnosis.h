// From the reports of a running job's ranks to who holds up the rest.

#ifndef WEFT_TOOLS_DOCTOR_DIAGNOSIS_H_
#define WEFT_TOOLS_DOCTOR_DIAGNOSIS_H_

#include <map>
#include <string>

#include "absl/time/time.h"
#include "weft/job/diagnostics/status_query.h"

namespace weft::doctor {

// Ranks answer at slightly different times, so a shorter wait means nothing.
inline constexpr absl::Duration kLongWait = absl::Seconds(1);

struct Diagnosis {
  std::string text;  // Where each rank is, and then the verdict.
  bool healthy = false;
};

// `ranks` is not empty.
Diagnosis Diagnose(const std::map<int, Sighting>& ranks);

}  // namespace weft::doctor

#endif  // WEFT_TOOLS_DOCTOR_DIAGNOSIS_H_
