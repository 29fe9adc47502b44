#include "weft/tools/comparison/moe.h"

#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/tools/comparison/contest.h"
#include "weft/tools/comparison/moe_batch.h"
#include "weft/tools/comparison/two_clusters.h"

namespace weft::comparison {
namespace {

constexpr int64_t kLinkTokens = 128;
constexpr std::string_view kLinkMethods[] = {"Weft", "all-to-all",
                                             "Weft, narrow"};

// It sends the same rows between the same ranks as MPI_Alltoallv.
AllToAllMethod::Exchange ExchangeOn(ProcessGroup& group) {
  return [&group](const void* in, AllToAllMethod::Rows sends, void* out,
                  AllToAllMethod::Rows receives, int64_t row_bytes) {
    std::vector<int64_t> to(sends.begin(), sends.end());
    std::vector<int64_t> from(receives.begin(), receives.end());
    const auto bytes = [&](const void* data, std::vector<int64_t>& counts) {
      for (int64_t& count : counts) count *= row_bytes;
      return Tensor::Borrow(const_cast<void*>(data), DType::kUint8,
                            std::reduce(counts.begin(), counts.end()));
    };
    const Tensor input = bytes(in, to);
    const Tensor output = bytes(out, from);
    return group.AllToAllV(input, to, output, from).Wait();
  };
}

absl::Status RunLinkRank(const LinkRank& self, int rounds) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::Create(self.options));
  WEFT_ASSIGN_OR_RETURN(const MoeBatch batch,
                        MoeBatch::Create(self.options.rank, kLinkTokens));
  moe::Dispatcher dispatcher(job->world());
  AllToAllMethod all_to_all(kRanks, ExchangeOn(job->world()));
  for (int round = 0; round <= rounds; ++round) {
    for (const std::string_view method : kLinkMethods) {
      batch.PoisonSums();
      WEFT_RETURN_IF_ERROR(self.measure(std::string(method), [&] {
        return method == "all-to-all"
                   ? all_to_all.Run(batch)
                   : DispatchAndCombine(dispatcher, batch, method != "Weft");
      }));
      WEFT_RETURN_IF_ERROR(batch.CheckSums());
    }
  }
  return absl::OkStatus();
}

absl::Status AddLinkTables(int rounds, Tables& tables) {
  WEFT_ASSIGN_OR_RETURN(const auto all,
                        RunOnTwoClusters([&](const LinkRank& self) {
                          return RunLinkRank(self, rounds);
                        }));
  const auto add = [&](Table table, auto figure, double scale) {
    table.peers = 1;
    table.rows = {{absl::StrCat(kLinkTokens, " tokens")}};
    for (const std::string_view method : kLinkMethods) {
      std::vector<double> values =
          all.at(table.contenders.emplace_back(method)).*figure;
      for (double& value : values) value *= scale;
      table.rows[0].samples.push_back(std::move(values));
    }
    tables.push_back(std::move(table));
  };
  add({.name = "moe_link",
       .title = "dispatch and combine, 2 + 2 ranks: what crossed the link, "
                "both ways together",
       .unit = "MiB"},
      &Series::wire_bytes, 1.0 / (1 << 20));
  add({.name = "moe_link_time",
       .title = "and the time, at 1 Gbit/s",
       .unit = "ms"},
      &Series::seconds, 1e3);
  return absl::OkStatus();
}

// Weft's time in each round, over that of the last contender.
Table InCopies(const Table& times) {
  Table table = {.name = "moe_copies",
                 .title = "that time over one memcpy of the experts' rows",
                 .unit = "copies",
                 .contenders = {"Weft"},
                 .target = {.ceiling = 3}};
  for (const Row& row : times.rows) {
    std::vector<double> ratios = row.samples.front();
    for (size_t round = 0; round < ratios.size(); ++round) {
      ratios[round] /= row.samples.back()[round];
    }
    table.rows.push_back({row.label, row.bytes, {std::move(ratios)}});
  }
  return table;
}

absl::StatusOr<Tables> RunMoe(const Settings& settings) {
  const Program weft = {"tools/comparison/moe_weft_worker"};
  const Program open_mpi = {"tools/comparison/moe_openmpi_worker",
                            Launcher::kOpenMpi};
  const Program mpich = {"tools/comparison/moe_mpich_worker", Launcher::kMpich};
  Contest contest(settings);
  contest.AddTable(
      {.name = "moe",
       .title = "dispatch and combine, 2 ranks, bfloat16[7168], top-8 of 256",
       .contenders = {"Weft", "Open MPI", "MPICH", "Weft, narrow", "memcpy"},
       .peers = 2,
       .target = {.worst = 2.0}});
  for (const int tokens : {128, 4096}) {
    if (!settings.Wants(absl::StrCat("moe_", tokens))) continue;
    const auto entry = [&](const Program& program, const char* method) {
      return Entry{program, 2, absl::StrCat(method, " ", tokens)};
    };
    contest.AddRow(absl::StrCat(tokens, " tokens"), 0,
                   {entry(weft, "weft"), entry(open_mpi, "all_to_all"),
                    entry(mpich, "all_to_all"), entry(weft, "narrow"),
                    entry(weft, "copy")});
  }
  WEFT_ASSIGN_OR_RETURN(Tables tables, contest.Run(settings.RoundsOr(9)));
  if (!tables.empty()) tables.push_back(InCopies(tables.front()));
  if (settings.Wants("moe_link")) {
    WEFT_RETURN_IF_ERROR(AddLinkTables(settings.RoundsOr(5), tables));
  }
  return tables;
}

}  // namespace

Section MoeSection() {
  return {"moe", {"moe_128", "moe_4096", "moe_link"}, RunMoe};
}

}  // namespace weft::comparison
