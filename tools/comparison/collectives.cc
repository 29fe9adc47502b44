#include "weft/tools/comparison/collectives.h"

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/status_macros.h"
#include "weft/tools/comparison/contest.h"

namespace weft::comparison {
namespace {

enum Who : uint8_t {
  kShm,
  kOnGloo,
  kOnMpi,
  kOpenMpi,
  kMpich,
  kIntelMpi,
  kGloo
};

// That of the MPI which Weft's backend is built with.
#ifdef WEFT_WITH_MPICH
constexpr Launcher kOwnLauncher = Launcher::kMpich;
#else
constexpr Launcher kOwnLauncher = Launcher::kOpenMpi;
#endif

#ifdef WEFT_WITH_INTEL_MPI
constexpr Who kMpis[] = {kOpenMpi, kMpich, kIntelMpi};
#else
constexpr Who kMpis[] = {kOpenMpi, kMpich};
#endif

const char* NameOf(Who who) {
  constexpr const char* kNames[] = {"Weft",     "Weft on Gloo", "Weft on MPI",
                                    "Open MPI", "MPICH",        "Intel MPI",
                                    "Gloo"};
  return kNames[who];
}

Program Worker(std::string_view name, Launcher launcher = Launcher::kDirect,
               std::vector<std::string> environment = {}) {
  return {absl::StrCat("tools/comparison/", name, "_worker"), launcher,
          std::move(environment)};
}

Program ProgramOf(Who who) {
  using enum Launcher;
  const Program programs[] = {
      Worker("weft", kDirect, {"WEFT_BACKEND=shm"}),
      Worker("weft", kDirect, {"WEFT_BACKEND=gloo"}),
      Worker("weft_mpi", kOwnLauncher, {"WEFT_BACKEND=mpi"}),
      Worker("openmpi", kOpenMpi),
      Worker("mpich", kMpich),
      Worker("intel_mpi", kIntelMpi),
      Worker("gloo")};
  return programs[who];
}

// See library.h.
std::string Request(std::string_view operation, int64_t bytes,
                    std::string_view dtypes = "float32", int tensors = 1) {
  return absl::StrCat(operation, " ", dtypes, " ", bytes, " ", tensors);
}

struct Case {
  const char* name;
  const char* title;
  std::string_view operation;
  int ranks;
  Who subject;  // Its peer is Gloo if it runs on Gloo, and otherwise the MPIs.
  Target target;
  absl::Span<const int64_t> sizes = kUsualSizes;
  int64_t least_bytes = 0;
};

constexpr int64_t kMessageSizes[] = {64,         1536,     48 << 10,
                                     1280 << 10, 12 << 20, 96 << 20};

// clang-format off
constexpr Case kCases[] = {
    {"all_reduce", "all-reduce", "all_reduce", 2, kShm, {2.0, 1.1}},
    {"reduce_scatter", "reduce-scatter", "reduce_scatter", 2, kShm, {2.5, 1.0}},
    {"broadcast", "broadcast", "broadcast", 2, kShm, {1.7, 1.0}},
    {"all_gather", "all-gather", "all_gather", 2, kShm, {1.7, 1.0}},
    {"all_to_all", "all-to-all", "all_to_all", 2, kShm, {1.7, 1.0}},
    {"in_place", "all-reduce in place", "in_place", 2, kShm, {}},
    {"send_recv", "send and receive", "send_recv", 2, kShm, {1.0, 0.7}, kMessageSizes},
    {"all_reduce_4", "all-reduce", "all_reduce", 4, kShm, {2.0, 1.0}},
    {"all_reduce_8", "all-reduce", "all_reduce", 8, kShm, {2.0, 1.0}},
    {"gloo_2", "all-reduce on Gloo", "all_reduce", 2, kOnGloo, {2.0, 1.0}},
    {"gloo_in_place", "all-reduce in place on Gloo", "in_place", 2, kOnGloo, {}},
    {"gloo_4", "all-reduce on Gloo", "all_reduce", 4, kOnGloo, {2.0, 1.0}},
    {"mpi", "all-reduce on MPI", "all_reduce", 2, kOnMpi, {1.0, 0.8}, kUsualSizes, 64 << 10},
};
// clang-format on

void AddCase(const Case& what, const Settings& settings, Contest& contest) {
  Table table = {.name = what.name,
                 .title = absl::StrCat(what.title, ", ", what.ranks, " ranks"),
                 .target = what.target,
                 .plotted = what.target.mean != 0};
  std::vector<Program> programs;
  const auto enter = [&](Who who) {
    table.contenders.emplace_back(NameOf(who));
    programs.push_back(ProgramOf(who));
  };
  enter(what.subject);
  // Weft on MPI is another program than the baseline's.
  if (!settings.baseline.empty() && what.subject != kOnMpi) {
    enter(what.subject);
    table.contenders.back() = "baseline";
    programs.back().path = std::filesystem::absolute(settings.baseline);
    table.target = {1.0, 0.9};
  } else if (what.subject == kOnGloo) {
    enter(kGloo);
  } else {
    for (const Who who : kMpis) enter(who);
  }
  table.peers = static_cast<int>(programs.size()) - 1;
  contest.AddTable(std::move(table));

  // Every rank is the root as often, since some roots cost a library more.
  const bool rooted =
      what.operation == "broadcast" || what.operation == "send_recv";
  for (const int64_t bytes : settings.SizesOr(what.sizes)) {
    if (bytes < what.least_bytes) continue;
    std::vector<Entry> entries;
    entries.reserve(programs.size());
    for (const Program& program : programs) {
      entries.push_back({program, what.ranks, Request(what.operation, bytes),
                         Metric::kCallTime, rooted ? what.ranks : 1});
    }
    contest.AddRow(FormatSize(bytes), bytes, std::move(entries));
  }
}

void AddFloors(const Settings& settings, Contest& contest) {
  contest.AddTable({.name = "floors",
                    .title = "floors, on both ranks at once",
                    .contenders = {"time"}});
  contest.AddRow("cache line to the other core", 0,
                 {{Worker("floor"), 2, "line"}});
  contest.AddRow("cache line each way", 0, {{Worker("floor"), 2, "swap"}});
  for (const int64_t bytes : settings.SizesOr(kUsualSizes)) {
    contest.AddRow(absl::StrCat("memcpy of ", FormatSize(bytes)), bytes,
                   {{Worker("floor"), 2, absl::StrCat(bytes)}});
  }
}

absl::StatusOr<Tables> RunCollectives(const Settings& settings) {
  Tables tables;
  // One number of ranks at a time, so that few teams hold buffers at once.
  for (const int ranks : {2, 4, 8}) {
    Contest contest(settings);
    if (ranks == 2 && settings.Wants("floors")) AddFloors(settings, contest);
    for (const Case& what : kCases) {
      if (what.ranks == ranks && settings.Wants(what.name)) {
        AddCase(what, settings, contest);
      }
    }
    WEFT_ASSIGN_OR_RETURN(const Tables found,
                          contest.Run(settings.RoundsOr(9)));
    tables.insert(tables.end(), found.begin(), found.end());
  }
  return tables;
}

void AddHalf(const char* dtype, const Settings& settings, Contest& contest) {
  contest.AddTable({.name = dtype,
                    .title = absl::StrCat("all-reduce of as many bytes of ",
                                          dtype, " as of float32, 2 ranks"),
                    .contenders = {dtype, "float32"},
                    .peers = 1,
                    .target = {.worst = 0.7}});
  for (const int64_t bytes : settings.SizesOr(kUsualSizes)) {
    contest.AddRow(FormatSize(bytes), bytes,
                   {{ProgramOf(kShm), 2, Request("all_reduce", bytes, dtype)},
                    {ProgramOf(kShm), 2, Request("all_reduce", bytes)}});
  }
}

void AddFused(Contest& contest) {
  constexpr int kTensors = 200;
  contest.AddTable(
      {.name = "fused",
       .title = "all-reduce of a list, and of one tensor as large, 2 ranks",
       .contenders = {"list", "one tensor"},
       .peers = 1,
       .target = {.worst = 0.5}});
  for (const int64_t each : {256, 1 << 10, 4 << 10, 16 << 10}) {
    const int64_t bytes = each * kTensors;
    contest.AddRow(absl::StrCat(kTensors, " x ", FormatSize(each)), bytes,
                   {{ProgramOf(kShm), 2,
                     Request("all_reduce", bytes, "float32", kTensors)},
                    {ProgramOf(kShm), 2, Request("all_reduce", bytes)}});
  }
}

void AddMixed(Contest& contest) {
  constexpr int kTensors = 10'000;
  constexpr int64_t kBytes = int64_t{64} * kTensors;
  contest.AddTable(
      {.name = "mixed",
       .title = "all-reduce of 10,000 x 64 B, every other of a second type",
       .contenders = {"alternating", "all float32"},
       .peers = 1,
       .target = {.worst = 0.5}});
  for (const int ranks : {2, 4}) {
    Program program = ranks == 2 ? ProgramOf(kShm) : Worker("weft");
    program.clusters = ranks / 2;
    for (const char* second : {"int32", "bfloat16"}) {
      const std::string both = absl::StrCat("float32,", second);
      contest.AddRow(
          absl::StrCat(ranks == 2 ? "shm, " : "2 + 2 ranks, ", second), kBytes,
          {{program, ranks, Request("all_reduce", kBytes, both, kTensors)},
           {program, ranks,
            Request("all_reduce", kBytes, "float32", kTensors)}});
    }
  }
}

void AddWaiting(Contest& contest) {
  contest.AddTable({.name = "waiting",
                    .title = "a rank that waits half a second in an all-reduce",
                    .unit = "%",
                    .contenders = {"of a core"},
                    .target = {.ceiling = 2}});
  for (const Who who : {kShm, kOnGloo, kOnMpi}) {
    contest.AddRow(
        NameOf(who), 0,
        {{ProgramOf(who), 2, Request("late", 16), Metric::kCoreUse}});
  }
}

// `what` is "job" or "group".
void AddStart(const char* name, const char* what, Target target,
              Contest& contest) {
  constexpr int kRanks = 16;
  contest.AddTable({.name = name,
                    .title = absl::StrCat("the start of a ", what,
                                          " of 16, after its last rank's"),
                    .unit = "ms",
                    .contenders = {"time"},
                    .target = target});
  for (const char* backend : {"shm", "gloo"}) {
    const Program program = Worker("start", Launcher::kDirect,
                                   {absl::StrCat("WEFT_BACKEND=", backend)});
    for (const int last : {kRanks - 1, 0}) {
      contest.AddRow(
          absl::StrCat(backend, ", rank ", last, " last"), 0,
          {{program, kRanks, absl::StrCat(what, " ", last), Metric::kLag}});
    }
  }
}

absl::StatusOr<Tables> RunExtras(const Settings& settings) {
  Contest contest(settings);
  for (const char* dtype : {"bfloat16", "float16"}) {
    if (settings.Wants(dtype)) AddHalf(dtype, settings, contest);
  }
  if (settings.Wants("fused")) AddFused(contest);
  if (settings.Wants("mixed")) AddMixed(contest);
  if (settings.Wants("waiting")) AddWaiting(contest);
  if (settings.Wants("start"))
    AddStart("start", "job", {.ceiling = 50}, contest);
  if (settings.Wants("new_group"))
    AddStart("new_group", "group", {.ceiling = 2}, contest);
  return contest.Run(settings.RoundsOr(9));
}

}  // namespace

Section CollectivesSection() {
  Section section = {"collectives", {"floors"}, RunCollectives};
  for (const Case& what : kCases) section.cases.emplace_back(what.name);
  return section;
}

Section ExtrasSection() {
  return {"extras",
          {"bfloat16", "float16", "fused", "mixed", "waiting", "start",
           "new_group"},
          RunExtras};
}

}  // namespace weft::comparison
