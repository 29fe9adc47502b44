// weft._native. python/weft/_native.pyi describes what it offers.

#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "pybind11/chrono.h"
#include "torch/csrc/utils/pybind.h"
#include "weft/base/variable.h"
#include "weft/python/native/backend.h"
#include "weft/python/native/errors.h"
#include "weft/python/native/experts.h"
#include "weft/python/native/interpreter.h"
#include "weft/python/native/lazy_views.h"
#include "weft/python/native/stores.h"
#include "weft/python/native/waiting.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using std::chrono::milliseconds;
using StorePtr = c10::intrusive_ptr<c10d::Store>;
using GroupPtr = std::shared_ptr<Group>;

py::str Decode(const std::string& name) {
  return py::bytes(name).attr("decode")("utf-8", "replace");
}

std::vector<int64_t> ToVector(absl::Span<const int64_t> values) {
  return {values.begin(), values.end()};
}

void BindGroup(py::class_<Group, GroupPtr>& group) {
  group
      .def_static("join",
                  [](const Group::Variables& variables,
                     const std::optional<StorePtr>& store,
                     const std::string& store_host, int rank, int size,
                     milliseconds timeout) {
                    return Group::Join(
                        variables,
                        store ? AsLauncherStore(*store, store_host) : nullptr,
                        rank, size, GroupTimeout(timeout));
                  })
      .def("subgroup",
           [](const Group& self, const std::string& name,
              const std::vector<int>& ranks, milliseconds timeout) {
             return self.Subgroup(name, ranks, GroupTimeout(timeout));
           })
      .def("store", AsTorchStore)
      .def("close", &Group::Close)
      .def("refuse",
           [](const Group& self, const std::string& reason) {
             self.Refuse(absl::InvalidArgumentError(reason));
           })
      .def("backend_name",
           [](const Group& self) { return self.Open()->backend_name(); })
      .def("history",
           [](const Group& self, bool trace) {
             return Check(self.Open()->History(trace ? HistoryFormat::kTrace
                                                     : HistoryFormat::kJson));
           })
      .def("members", [](const Group& self) {
        const std::shared_ptr<ProcessGroup> open = self.Open();
        py::list members;
        for (const Member& each : open->members()) {
          members.append(py::make_tuple(each.job_rank, Decode(each.host),
                                        Decode(each.cluster), each.pid));
        }
        return members;
      });
}

void BindExperts(py::module_& module, py::class_<Group, GroupPtr>& group) {
  py::class_<moe::Plan>(module, "Plan")
      .def("counts",
           [](const moe::Plan& plan) { return ToVector(plan.counts()); })
      .def("offsets",
           [](const moe::Plan& plan) { return ToVector(plan.offsets()); })
      .def("ids", KeptIds);
  group
      .def("make_plan",
           [](Group& self, const at::Tensor& ids, int64_t count,
              std::optional<int64_t> capacity, bool fair, int64_t pad_to) {
             using enum moe::CapacityRule;
             moe::Experts experts = {count, capacity, pad_to};
             experts.capacity_rule = fair ? kFair : kRankOrder;
             return MakePlan(self, ids, experts);
           })
      .def("any_rank", AnyRank)
      .def("dispatch", Dispatch)
      .def("combine", Combine)
      .def("combine_backward", CombineBackward)
      .def("global_count", GlobalCount)
      .def("global_exchange", GlobalExchange);
}

void BindBackend(py::module_& module) {
  using Options = Backend::Options;
  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(
      module, "Options")
      .def("__deepcopy__", [](const Options& self, const py::object&) {
        return c10::make_intrusive<Options>(self.timeout);
      });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module,
                                                                  "Backend")
      .def_property_readonly("group", &Backend::group)
      .def_property_readonly(
          "options",
          [](Backend& self) {
            return c10::static_intrusive_pointer_cast<Options>(
                self.getBackendOptions());
          })
      // PyTorch calls it on ranks that a new group leaves out, as NCCL needs.
      .def("perform_nocolor_split", [](Backend&, const py::object&) {});
  module.def("make_backend", [](const GroupPtr& group) {
    return c10::make_intrusive<Backend>(group);
  });
}

void EndCallbacks() {
  EndInterpreter(
      [] { Group::AbortAll("it exits while a future's callback is waiting"); });
}

void BindLeaving(py::module_& module) {
  module.def("abort_all", Group::AbortAll)
      .def("leave_now",
           [](int exit_status) {
             EndCallbacks();
             Group::LeaveAll(exit_status);
           })
      // Only the C library learns the exit status. Its handlers run newest
      // first, so this one comes before any static's destructor.
      .def("leave_at_exit", [] {
        EndCallbacks();
        on_exit([](int status, void*) { Group::LeaveAll(status); }, nullptr);
      });
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::module_::import("torch.distributed");  // It binds the base classes.
  PrepareErrors();
  PrepareWaiting(Group::AbortThoseWithFutures);
  PassLazyViewsToWeft();
  module.def("variable", GetVariable);
  py::class_<Group, GroupPtr> group(module, "Group");
  BindGroup(group);
  BindExperts(module, group);
  BindBackend(module);
  BindLeaving(module);
}

}  // namespace weft::python
