// All that a program needs in order to use Weft.
//
//   WEFT_ASSIGN_OR_RETURN(auto job, weft::Job::FromEnvironment());
//   weft::Tensor tensor = weft::Tensor::Borrow(absl::MakeSpan(values));
//   return job->world().AllReduce(tensor, tensor, weft::ReduceOp::kSum).Wait();

#ifndef WEFT_WEFT_H_
#define WEFT_WEFT_H_

// IWYU pragma: begin_exports
#include "weft/base/status_macros.h"
#include "weft/job/job.h"
#include "weft/process_group/process_group.h"
#include "weft/tensor/float16.h"
#include "weft/tensor/tensor.h"
// IWYU pragma: end_exports

#endif  // WEFT_WEFT_H_
