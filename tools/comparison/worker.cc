#include "weft/tools/comparison/worker.h"

#include <sched.h>
#include <sys/prctl.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/status_macros.h"

namespace weft::comparison {
namespace {

// The first of the variables that holds a number, or -1.
int NumberIn(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* const text = std::getenv(variable);
    if (int number = 0; text != nullptr && absl::SimpleAtoi(text, &number)) {
      return number;
    }
  }
  return -1;
}

absl::StatusOr<Place> TakePlace() {
  const Place place = {
      NumberIn({"WEFT_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}),
      NumberIn({"WEFT_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})};
  const char* const list = std::getenv(kCoresVariable);
  if (list == nullptr || place.rank < 0 || place.size < 1) {
    return absl::FailedPreconditionError("only //tools:compare can start this");
  }
  const std::vector<std::string_view> cores = absl::StrSplit(list, ',');
  const bool unpinned = std::getenv(kUnpinnedVariable) != nullptr;
  cpu_set_t allowed = {};
  for (size_t i = 0; i < cores.size(); ++i) {
    if (int core = 0; (unpinned || i == place.rank % cores.size()) &&
                      absl::SimpleAtoi(cores[i], &core)) {
      CPU_SET(core, &allowed);
    }
  }
  if (sched_setaffinity(0, sizeof(allowed), &allowed) == 0) return place;
  return absl::ErrnoToStatus(errno, "choosing a core");
}

void Print(const absl::Status& error) {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name,
               error.ToString().c_str());
}

}  // namespace

int RunWorker(absl::FunctionRef<absl::Status(const Place&)> body) {
  // A worker is stopped between its turns, so it would not notice otherwise.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const absl::StatusOr<Place> place = TakePlace();
  const absl::Status status = place.ok() ? body(*place) : place.status();
  if (status.ok()) return 0;
  Print(status);
  return 1;
}

absl::Status Serve(Answer answer) {
  const char* const name = std::getenv(kSocketVariable);
  const sockaddr_un address = AbstractAddress(name == nullptr ? "" : name);
  WEFT_ASSIGN_OR_RETURN(
      const FileDescriptor line,
      FileDescriptor::Adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
                            "opening a local socket"));
  if (connect(line.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, "connecting to compare");
  }
  for (Order order;;) {
    if (TEMP_FAILURE_RETRY(recv(line.get(), &order, sizeof(order), 0)) <= 0) {
      return absl::OkStatus();
    }
    const absl::StatusOr<Sample> sample = answer(order.request, order.calls);
    if (!sample.ok()) {
      // Once the line closes, this process is killed.
      Print(sample.status());
      std::_Exit(1);
    }
    if (send(line.get(), &*sample, sizeof(Sample), MSG_NOSIGNAL) < 0) {
      return absl::ErrnoToStatus(errno, "answering compare");
    }
  }
}

}  // namespace weft::comparison
