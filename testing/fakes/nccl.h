// Controls for the fake of NCCL. A program that links it exports NCCL's
// symbols, and the real adapter loads them, as NCCL or as RCCL.

#ifndef WEFT_TESTING_FAKES_NCCL_H_
#define WEFT_TESTING_FAKES_NCCL_H_

#include <string>

#include "weft/testing/fakes/ccl.h"

namespace weft::testing::fake {

// This concerns the calling thread.
void SetVersion(int code);

// These concern one communicator, from any thread.
void FailNext(void* comm, std::string function);  // Such as "ncclRecv".
int Calls(void* comm, const std::string& function);

// As if the network had failed under this communicator.
void LoseLink(void* comm);

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_NCCL_H_
