// For tests: the names of HCCL that Weft uses, and two types that it must not
// reduce. The numbers are not HCCL's.

#ifndef WEFT_PROCESS_GROUP_CCL_HCCL_FAKE_HCCL_HCCL_H_
#define WEFT_PROCESS_GROUP_CCL_HCCL_FAKE_HCCL_HCCL_H_

#include <acl/acl.h>

#include <cstdint>

using HcclComm = void*;

enum HcclResult {
  HCCL_SUCCESS = 30,
  HCCL_E_PARA,
  HCCL_E_PTR,
  HCCL_E_NOT_SUPPORT,
  HCCL_E_REMOTE,
  HCCL_E_TIMEOUT,
  HCCL_E_AGAIN,
};
enum HcclDataType {
  HCCL_DATA_TYPE_BFP16 = 100,
  HCCL_DATA_TYPE_FP16,
  HCCL_DATA_TYPE_FP32,
  HCCL_DATA_TYPE_FP64,
  HCCL_DATA_TYPE_INT8,
  HCCL_DATA_TYPE_INT32,
  HCCL_DATA_TYPE_INT64,
  HCCL_DATA_TYPE_UINT8,
};
enum HcclReduceOp {
  HCCL_REDUCE_MAX = 110,
  HCCL_REDUCE_MIN,
  HCCL_REDUCE_PROD,
  HCCL_REDUCE_SUM,
};
enum HcclSendRecvType { HCCL_RECV = 120, HCCL_SEND };

struct HcclRootInfo {
  char bytes[4108];
};
struct HcclSendRecvItem {
  HcclSendRecvType sendRecvType;
  void* buf;
  uint64_t count;
  HcclDataType dataType;
  uint32_t remoteRank;
};

HcclResult HcclGetRootInfo(HcclRootInfo* id);
HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* id,
                                uint32_t rank, HcclComm* comm);
HcclResult HcclCommInitClusterInfo(const char* path, uint32_t rank,
                                   HcclComm* comm);
HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank);
HcclResult HcclGetRankSize(HcclComm comm, uint32_t* size);
HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* error);
HcclResult HcclCommDestroy(HcclComm comm);
HcclResult HcclAllReduce(void* in, void* out, uint64_t count, HcclDataType type,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream);
HcclResult HcclReduce(void* in, void* out, uint64_t count, HcclDataType type,
                      HcclReduceOp op, uint32_t root, HcclComm comm,
                      aclrtStream stream);
HcclResult HcclReduceScatter(void* in, void* out, uint64_t count,
                             HcclDataType type, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream);
HcclResult HcclBroadcast(void* data, uint64_t count, HcclDataType type,
                         uint32_t root, HcclComm comm, aclrtStream stream);
HcclResult HcclAllGather(void* in, void* out, uint64_t count, HcclDataType type,
                         HcclComm comm, aclrtStream stream);
HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count,
                             HcclComm comm, aclrtStream stream);

// The fake's own: whether a rank table made this communicator.
bool FakeCameFromTable(HcclComm comm);

#endif  // WEFT_PROCESS_GROUP_CCL_HCCL_FAKE_HCCL_HCCL_H_
