// Gives a layout's ranks real GPUs. CUDA does not survive a fork, so the ranks
// must be processes, and the test's own process never starts it.

#ifndef WEFT_TESTING_HARNESS_GPUS_H_
#define WEFT_TESTING_HARNESS_GPUS_H_

#include <string>

#include "weft/testing/harness/layout.h"

namespace weft::testing {

// How many GPUs a rank would see.
int CountGpus();

// `ranks` has a character for each rank: '-' for none, and any other for one.
// Rank r takes GPU r modulo their number.
Layout WithGpus(Layout layout, std::string ranks);

// One cluster on NCCL, of ranks that are processes. NCCL refuses two ranks on
// one GPU of one host, so if there are too few each rank claims a host of its
// own, and they meet through NCCL's sockets. NCCL does not support that, so a
// failure in such a layout alone may be NCCL's.
Layout OnNccl(int size);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_GPUS_H_
