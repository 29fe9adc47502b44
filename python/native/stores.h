// PyTorch's stores as Weft takes them, and Weft's as PyTorch does.

#ifndef WEFT_PYTHON_NATIVE_STORES_H_
#define WEFT_PYTHON_NATIVE_STORES_H_

#include <memory>
#include <string>

#include "torch/csrc/distributed/c10d/Store.hpp"
#include "weft/job/launcher_store.h"
#include "weft/python/native/group.h"

namespace weft::python {

// `host` is that by which this process reached it, if any.
std::shared_ptr<LauncherStore> AsLauncherStore(
    c10::intrusive_ptr<c10d::Store> store, std::string host);

// The store of a job, for launchers that start none of PyTorch's. It works
// until `world` is closed.
c10::intrusive_ptr<c10d::Store> AsTorchStore(std::shared_ptr<Group> world);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_STORES_H_
