// The calls that all the fakes of vendors' libraries have, in Weft's types.
// Each adds its library's names, and its own refusals.
//
// They reduce in rank order with Weft's own kernels, so unlike a real library
// they give the bits that the host's backends give.

#ifndef WEFT_TESTING_FAKES_CCL_H_
#define WEFT_TESTING_FAKES_CCL_H_

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "weft/tensor/reduce.h"
#include "weft/testing/fakes/fabric.h"

namespace weft::testing::fake {

// Fills an id with zeros and then a fresh name, so that one which was cut short
// or taken for text leads nowhere.
void MakeId(void* id, size_t size);
std::string NameIn(const void* id, size_t size);

// What a communicator's handle points to.
struct Comm {
  static Comm& Of(void* handle) { return *static_cast<Comm*>(handle); }

  // On the current device. Null if that or the rank is wrong.
  static Comm* Join(const std::string& name, int rank, int size);

  // What is queued goes on, unless the fabric has been aborted.
  void Free();

  int rank() const { return fabric->rank(); }
  int size() const { return fabric->size(); }

  Operation AllReduce(const void* in, void* out, size_t count, DType dtype,
                      ReduceOp op) const;
  Operation Reduce(const void* in, void* out, size_t count, DType dtype,
                   ReduceOp op, int root) const;
  Operation ReduceScatter(const void* in, void* out, size_t count, DType dtype,
                          ReduceOp op) const;
  Operation Broadcast(const void* in, void* out, size_t count, DType dtype,
                      int root) const;
  Operation AllGather(const void* in, void* out, size_t count,
                      DType dtype) const;
  static Operation Send(const void* in, size_t count, DType dtype, int peer);
  static Operation Receive(void* out, size_t count, DType dtype, int peer);

  // Launches it, or adds it to this thread's group. Refuses another current
  // device, another device's stream, a misaligned reduction, a stream in
  // capture, and a group's second communicator or stream. A null stream is the
  // default one.
  bool Queue(void* stream, Operation operation) const;

  std::shared_ptr<Fabric> fabric;
  int gpu = 0;

  // For a test to set and read, under the lock.
  std::mutex mutex;
  std::string failing;
  std::map<std::string, int> calls;
};

// This thread's groups, which nest. The outermost's end launches what is in it,
// unless one of its calls was refused or it was spoilt.
void StartGroup();
void SpoilGroup();
bool EndGroup();
int OpenGroups();

// In this process.
int LiveCommunicators();

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_CCL_H_
