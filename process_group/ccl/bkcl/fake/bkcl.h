// For tests: the names of BKCL that Weft uses, with the arguments in the order
// of BKCL's public callers. The numbers and the id's size are made up.

#ifndef WEFT_PROCESS_GROUP_CCL_BKCL_FAKE_BKCL_H_
#define WEFT_PROCESS_GROUP_CCL_BKCL_FAKE_BKCL_H_

#include <xpu/runtime.h>

#include <cstddef>

using BKCLContext_t = struct FakeContext*;

enum BKCLResult_t { BKCL_SUCCESS = 20, BKCL_INVALID_ARGUMENT };
enum BKCLDataType {
  BKCL_BFLOAT16 = 200,
  BKCL_FLOAT16,
  BKCL_FLOAT,
  BKCL_INT32,
  BKCL_INT64,
  BKCL_UINT8,
};
enum BKCLOp { BKCL_ADD = 210, BKCL_MAX };

// Longer than a 16-bit length can say.
struct BKCLUniqueId {
  char bytes[70001];
};

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id);
BKCLResult_t bkcl_init_rank(BKCLContext_t* comm, int rank, int size,
                            const BKCLUniqueId* id);
BKCLResult_t bkcl_comm_user_rank(BKCLContext_t comm, int* rank);
BKCLResult_t bkcl_comm_count(BKCLContext_t comm, int* size);
BKCLResult_t bkcl_destroy_context(BKCLContext_t comm);
BKCLResult_t bkcl_comm_abort(BKCLContext_t comm);
BKCLResult_t bkcl_group_start();
BKCLResult_t bkcl_group_end();
BKCLResult_t bkcl_all_reduce(BKCLContext_t comm, const void* in, void* out,
                             size_t count, BKCLDataType type, BKCLOp op,
                             XPUStream stream);
BKCLResult_t bkcl_reduce(BKCLContext_t comm, const void* in, void* out,
                         size_t count, BKCLDataType type, BKCLOp op, int root,
                         XPUStream stream);
BKCLResult_t bkcl_reduce_scatter(BKCLContext_t comm, const void* in, void* out,
                                 size_t count, BKCLDataType type, BKCLOp op,
                                 XPUStream stream);
BKCLResult_t bkcl_broadcast(BKCLContext_t comm, const void* in, void* out,
                            size_t count, BKCLDataType type, int root,
                            XPUStream stream);
BKCLResult_t bkcl_all_gather(BKCLContext_t comm, const void* in, size_t count,
                             void* out, BKCLDataType type, XPUStream stream);
BKCLResult_t bkcl_send(BKCLContext_t comm, const void* in, size_t count,
                       int peer, BKCLDataType type, XPUStream stream);
BKCLResult_t bkcl_recv(BKCLContext_t comm, void* out, size_t count, int peer,
                       BKCLDataType type, XPUStream stream);

#endif  // WEFT_PROCESS_GROUP_CCL_BKCL_FAKE_BKCL_H_
