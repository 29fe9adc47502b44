#include "weft/tools/doctor/host.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/base/status_macros.h"
#include "weft/job/linked/linked.h"
#include "weft/job/vendors.h"
#include "weft/net/address.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/tensor/reduce/simd_level.h"

namespace weft::doctor {
namespace {

void AddRow(std::string& text, std::string_view name, std::string_view value) {
  absl::StrAppendFormat(&text, "  %-12s %s\n", name, value);
}

void AddAddresses(std::string& text) {
  const auto interfaces = ListInterfaces(/*with_disabled=*/true);
  if (!interfaces.ok()) {
    return AddRow(text, "none", interfaces.status().message());
  }
  for (const NetworkInterface& each : *interfaces) {
    AddRow(text, each.name,
           absl::StrCat(each.address, each.running ? "" : " (down)"));
  }
}

std::string Limit(int resource) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited"
                                         : absl::StrCat(limit.rlim_cur);
}

// A program gets MPI by linking it, so this only says what it would find.
std::string DescribeMpi() {
  for (const char* name : {"libmpi.so.40", "libmpi.so.12"}) {
    void* const library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) continue;
    dlclose(library);
    return absl::StrCat(name,
                        " loads; a program must link //job:mpi to use it");
  }
  return "no: neither Open MPI's nor MPICH's library is on the search path";
}

absl::StatusOr<std::string> DescribeVendor(const KnownVendor& known) {
  WEFT_ASSIGN_OR_RETURN(const auto vendor, known.Link());
  const absl::StatusOr<int> devices = vendor->CountDevices();
  const absl::Status library = vendor->LoadLibrary().status();
  return absl::StrCat(
      library.ok() ? "loads" : absl::StrCat("no: ", library.message()), "; ",
      devices.ok() ? absl::StrCat(*devices, " ", known.device, " device",
                                  *devices > 1 ? "s" : "")
                   : std::string(devices.status().message()));
}

}  // namespace

std::string DescribeHost() {
  utsname system = {};
  uname(&system);
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof(cores), &cores);

  std::string text = absl::StrCat("Host ", system.nodename, "\n");
  AddRow(text, "system",
         absl::StrCat(system.sysname, " ", system.release, " on ",
                      system.machine));
  AddRow(text, "cores", absl::StrCat(CPU_COUNT(&cores)));
  AddRow(text, "SIMD", SimdLevel());
  AddRow(text, "open files", Limit(RLIMIT_NOFILE));
  AddRow(text, "processes", Limit(RLIMIT_NPROC));
  AddRow(text, "protocol", absl::StrCat("version ", kGroupProtocolVersion));

  text += "\nAddresses\n";
  AddAddresses(text);

  text += "\nLibraries\n";
  AddRow(text, "gloo",
         &LinkedGlooFactory != nullptr ? "linked in"
                                       : "no: left out of this build");
  AddRow(text, "mpi", DescribeMpi());
  for (const KnownVendor& known : KnownVendors()) {
    const absl::StatusOr<std::string> found = DescribeVendor(known);
    AddRow(
        text, Name(known.backend),
        found.ok() ? *found : absl::StrCat("no: ", found.status().message()));
  }
  return text;
}

}  // namespace weft::doctor
