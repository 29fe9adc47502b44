// For tests: the names of CNCL that Weft uses. The numbers are not CNCL's.

#ifndef WEFT_PROCESS_GROUP_CCL_CNCL_FAKE_CNCL_H_
#define WEFT_PROCESS_GROUP_CCL_CNCL_FAKE_CNCL_H_

#include <cnrt.h>

#include <cstddef>

using cnclComm_t = struct FakeClique*;

enum cnclResult_t {
  CNCL_RET_SUCCESS = 300,
  CNCL_RET_ASYNC_ERROR,
  CNCL_RET_ASYNC_IN_PROGRESS,
  CNCL_RET_ERR_ARGUMENTS,
  CNCL_RET_ERR_REINIT,
  CNCL_RET_ERR_SYS_SOCKET,
  CNCL_RET_ERR_UNSUPPORTED,
};
enum cnclDataType_t {
  cnclBfloat16 = 310,
  cnclFloat16,
  cnclFloat32,
  cnclInt32,
  cnclUint8,
};
enum cnclReduceOp_t { cnclMax = 320, cnclMin, cnclProd, cnclSum };

struct cnclCliqueId {
  char bytes[136];
};

const char* cnclGetErrorStr(cnclResult_t result);
cnclResult_t cnclGetCliqueId(cnclCliqueId* id);
cnclResult_t cnclInitComms(cnclComm_t* comms, int count, const int* devices,
                           const int* ranks, int size, cnclCliqueId* id);
cnclResult_t cnclGetCommRank(int* rank, cnclComm_t comm);
cnclResult_t cnclGetCommCount(int* size, cnclComm_t comm);
cnclResult_t cnclGetCommAsyncError(cnclComm_t comm);
cnclResult_t cnclFreeComm(cnclComm_t comm);
cnclResult_t cnclAbortComm(cnclComm_t comm);
cnclResult_t cnclGroupStart();
cnclResult_t cnclGroupEnd();
cnclResult_t cnclAllReduce(const void* in, void* out, size_t count,
                           cnclDataType_t type, cnclReduceOp_t op,
                           cnclComm_t comm, cnrtQueue_t queue);
cnclResult_t cnclReduce(const void* in, void* out, size_t count,
                        cnclDataType_t type, cnclReduceOp_t op, int root,
                        cnclComm_t comm, cnrtQueue_t queue);
cnclResult_t cnclReduceScatter(const void* in, void* out, size_t count,
                               cnclDataType_t type, cnclReduceOp_t op,
                               cnclComm_t comm, cnrtQueue_t queue);
cnclResult_t cnclBroadcast(const void* in, void* out, size_t count,
                           cnclDataType_t type, int root, cnclComm_t comm,
                           cnrtQueue_t queue);
cnclResult_t cnclAllGather(const void* in, void* out, size_t count,
                           cnclDataType_t type, cnclComm_t comm,
                           cnrtQueue_t queue);
cnclResult_t cnclSend(void* in, size_t count, cnclDataType_t type, int peer,
                      cnclComm_t comm, cnrtQueue_t queue);
cnclResult_t cnclRecv(void* out, size_t count, cnclDataType_t type, int peer,
                      cnclComm_t comm, cnrtQueue_t queue);

#endif  // WEFT_PROCESS_GROUP_CCL_CNCL_FAKE_CNCL_H_
