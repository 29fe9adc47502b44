// A group is cheap: what a rank may hold once it has used 150 of them.

#ifndef WEFT_TESTING_SCALE_MANY_GROUPS_H_
#define WEFT_TESTING_SCALE_MANY_GROUPS_H_

#include "weft/job/job.h"

namespace weft::testing {

// Makes the groups, uses each in every way, and checks this process's threads,
// descriptors, memory and use of the processor. Each rank needs a process.
void CheckManyGroups(Job& job);

}  // namespace weft::testing

#endif  // WEFT_TESTING_SCALE_MANY_GROUPS_H_
