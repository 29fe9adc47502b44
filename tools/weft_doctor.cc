// What a host offers, what a job chose, and who holds a running job up.

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "weft/base/context.h"
#include "weft/base/parse.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/store/tcp_store.h"
#include "weft/tools/doctor/diagnosis.h"
#include "weft/tools/doctor/host.h"
#include "weft/tools/doctor/survey.h"
#include "weft/tools/launch/command_line.h"
#include "weft/weft.h"

namespace weft::doctor {
namespace {

constexpr char kUsage[] =
    R"(Usage: weft_doctor [--pid PID | --store HOST:PORT [--job NAME]]

Alone, prints what this host offers. Under a launcher, as a rank, prints the
job's topology and measures the links between its clusters. With a flag, asks a
running job where each rank is and who holds up the rest.

  --pid PID          a rank on this host, whose variables say how to reach its job
  --store HOST:PORT  the job's store or relay; WEFT_TOKEN must hold its token
  --job NAME         the job's WEFT_JOB, if it has one

Exits with 3 if the job is held up, or all of its groups have failed.
)";

constexpr int kHeldUpExitCode = 3;
constexpr absl::Duration kStoreTimeout = absl::Seconds(5);

struct Settings {
  int pid = 0;
  std::optional<Endpoint> store;
  std::optional<std::string> job;
};

absl::StatusOr<JobOptions> OptionsOfProcess(int pid) {
  const std::string path = absl::StrFormat("/proc/%d/environ", pid);
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "reading " + path);
  std::map<std::string, std::string> variables;
  for (std::string entry; std::getline(file, entry, '\0');) {
    const size_t equals = entry.find('=');
    variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return JobOptions::FromVariables([&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

absl::StatusOr<int> Inspect(const Settings& settings) {
  WEFT_ASSIGN_OR_RETURN(const JobOptions job,
                        settings.pid != 0 ? OptionsOfProcess(settings.pid)
                                          : JobOptions::FromEnvironment());
  const std::optional<Endpoint>& endpoint = settings.store ? settings.store
                                            : job.relay    ? job.relay
                                                           : job.store;
  if (!endpoint) {
    return absl::FailedPreconditionError(
        "neither WEFT_STORE nor WEFT_RELAY says where the job is; give --store "
        "the address that its Job::meeting_point() has");
  }
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<TcpStore> store,
      WithContext("reaching the job",
                  TcpStore::Connect({*endpoint, job.token, kStoreTimeout})));
  const std::string name = NormalizeName(settings.job.value_or(job.name));
  WEFT_ASSIGN_OR_RETURN(const auto ranks,
                        QueryStatus(*JobKeys(std::move(store), name), {}));
  if (ranks.empty()) {
    return absl::NotFoundError(absl::StrFormat(
        "no rank of job \"%s\" is connected to %s; --job takes its WEFT_JOB",
        name, endpoint->ToString()));
  }
  const Diagnosis diagnosis = Diagnose(ranks);
  absl::PrintF("%s", diagnosis.text);
  return diagnosis.healthy ? 0 : kHeldUpExitCode;
}

absl::StatusOr<int> Run(const Settings& settings) {
  if (settings.pid != 0 || settings.store || settings.job) {
    return Inspect(settings);
  }
  WEFT_ASSIGN_OR_RETURN(const JobOptions options,
                        JobOptions::FromEnvironment());
  if (options.rank == 0) absl::PrintF("%s", DescribeHost());
  if (options.world_size == 1 && std::getenv("WEFT_RANK") == nullptr) return 0;
  std::fflush(stdout);

  WEFT_ASSIGN_OR_RETURN(const auto job, Job::Create(options));
  WEFT_ASSIGN_OR_RETURN(const std::string survey, Survey(*job));
  if (options.rank == 0) absl::PrintF("\n%s", survey);
  return 0;
}

int Main(const std::vector<std::string>& arguments) {
  const auto fail = [](const absl::Status& status, int exit_code) {
    absl::FPrintF(stderr, "weft_doctor: %s\n", status.message());
    return exit_code;
  };
  Settings settings;
  bool help = false;
  const auto text = [](std::string_view value) {
    return absl::StatusOr<std::string>(value);
  };
  const absl::Status parsed = launch::ParseOnlyFlags(
      arguments, {{"pid", 'p', launch::ReadInt(settings.pid, 1, 1 << 22)},
                  {"store", 's', launch::Read(settings.store, Endpoint::Parse)},
                  {"job", 'j', launch::Read(settings.job, text)},
                  {"help", 'h', &help}});
  if (!parsed.ok()) return fail(parsed, launch::kUsageExitCode);
  if (help) {
    absl::PrintF("%s", kUsage);
    return 0;
  }
  const absl::StatusOr<int> exit_code = Run(settings);
  return exit_code.ok() ? *exit_code : fail(exit_code.status(), 1);
}

}  // namespace
}  // namespace weft::doctor

int main(int argc, char** argv) {
  return weft::doctor::Main({argv + 1, argv + argc});
}
