#include "weft/tools/comparison/pytorch.h"

#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/tools/comparison/contest.h"
#include "weft/tools/comparison/protocol.h"

namespace weft::comparison {
namespace {

#ifdef WEFT_WITH_PYTORCH
constexpr bool kHasPyTorch = true;
#else
constexpr bool kHasPyTorch = false;
#endif

// Gloo has several busy threads a rank, so it may do better with every core.
std::vector<Entry> Entries(const std::string& request) {
  const std::string path = "tools/comparison/pytorch_worker.sh";
  const std::string unpinned = absl::StrCat(kUnpinnedVariable, "=1");
  return {{{path, Launcher::kDirect, {"BACKEND=weft"}}, 2, request},
          {{path, Launcher::kDirect, {"BACKEND=gloo"}}, 2, request},
          {{path, Launcher::kDirect, {"BACKEND=gloo", unpinned}}, 2, request}};
}

absl::StatusOr<Tables> RunPyTorch(const Settings& settings) {
  if (!kHasPyTorch) {
    std::cout << "The pytorch section was left out. Build with "
                 "--config=pytorch, which fetches 1.7 GB.\n\n";
    return Tables();
  }
  const std::vector<std::string> contenders = {"weft", "gloo",
                                               "gloo, unpinned"};
  Contest contest(settings);
  if (settings.Wants("torch_all_reduce")) {
    contest.AddTable({.name = "torch_all_reduce",
                      .title = "dist.all_reduce, 2 ranks, float32",
                      .contenders = contenders,
                      .peers = 2,
                      .target = {.worst = 3.0}});
    for (const int64_t bytes : settings.SizesOr(kUsualSizes)) {
      contest.AddRow(FormatSize(bytes), bytes,
                     Entries(absl::StrCat("all_reduce ", bytes)));
    }
  }
  if (settings.Wants("torch_overhead")) {
    contest.AddTable(
        {.name = "torch_overhead",
         .title = "dist.all_reduce, beside a backend that does nothing",
         .contenders = {"weft", "nothing"},
         .peers = 1,
         .target = {.worst = 1 / 1.5}});
    contest.AddRow(
        FormatSize(16), 16,
        {Entries("on_weft 16").front(), Entries("on_nothing 16").front()});
  }
  if (settings.Wants("torch_ddp")) {
    contest.AddTable({.name = "torch_ddp",
                      .title = "a DDP step, 2 ranks, 8 layers of 1024 x 1024",
                      .contenders = contenders,
                      .peers = 2});
    for (const int batch : {8, 128}) {
      contest.AddRow(absl::StrCat("batch of ", batch), 0,
                     Entries(absl::StrCat("ddp ", batch)));
    }
  }
  return contest.Run(settings.RoundsOr(9));
}

}  // namespace

Section PyTorchSection() {
  return {"pytorch",
          {"torch_all_reduce", "torch_overhead", "torch_ddp"},
          RunPyTorch};
}

}  // namespace weft::comparison
