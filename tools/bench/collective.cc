#include "weft/tools/bench/collective.h"

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "weft/base/parse.h"

namespace weft::bench {
namespace {

constexpr Collective kCollectives[] = {
    {"all_reduce", Kind::kAllReduce},
    {"all_reduce_list", Kind::kAllReduce, Form::kList},
    {"all_reduce_folded", Kind::kAllReduce, Form::kFolded},
    {"reduce", Kind::kReduce},
    {"reduce_list", Kind::kReduce, Form::kList},
    {"broadcast", Kind::kBroadcast},
    {"broadcast_list", Kind::kBroadcast, Form::kList},
    {"all_gather", Kind::kAllGather},
    {"all_gather_v", Kind::kAllGather, Form::kUneven},
    {"all_gather_list", Kind::kAllGather, Form::kList},
    {"gather", Kind::kGather},
    {"gather_v", Kind::kGather, Form::kUneven},
    {"gather_list", Kind::kGather, Form::kList},
    {"scatter", Kind::kScatter},
    {"scatter_v", Kind::kScatter, Form::kUneven},
    {"scatter_list", Kind::kScatter, Form::kList},
    {"reduce_scatter", Kind::kReduceScatter},
    {"reduce_scatter_v", Kind::kReduceScatter, Form::kUneven},
    {"reduce_scatter_list", Kind::kReduceScatter, Form::kList},
    {"all_to_all", Kind::kAllToAll},
    {"all_to_all_v", Kind::kAllToAll, Form::kUneven},
    {"all_to_all_list", Kind::kAllToAll, Form::kList},
    {"send_recv", Kind::kSendRecv},
    {"barrier", Kind::kBarrier},
};

std::string Letters(std::string_view name) {
  return absl::StrReplaceAll(NormalizeName(name),
                             {{"_", ""}, {"-", ""}, {" ", ""}, {"/", ""}});
}

}  // namespace

bool Collective::reduces() const {
  return kind == Kind::kAllReduce || kind == Kind::kReduce ||
         kind == Kind::kReduceScatter;
}

bool Collective::has_root() const {
  return kind == Kind::kReduce || kind == Kind::kBroadcast ||
         kind == Kind::kGather || kind == Kind::kScatter;
}

bool Collective::splits() const {
  return kind == Kind::kAllGather || kind == Kind::kGather ||
         kind == Kind::kScatter || kind == Kind::kReduceScatter ||
         kind == Kind::kAllToAll;
}

bool Collective::supports(bool in_place) const {
  if (!in_place) return !(kind == Kind::kBroadcast && form == Form::kList);
  return kind != Kind::kSendRecv && kind != Kind::kBarrier &&
         !(kind == Kind::kAllToAll && form == Form::kUneven);
}

double Collective::BusFactor(int ranks) const {
  const double others = (ranks - 1.0) / ranks;
  if (kind == Kind::kAllReduce) return 2 * others;
  return splits() ? others : 1;
}

absl::Span<const Collective> AllCollectives() { return kCollectives; }

absl::StatusOr<Collective> ParseCollective(std::string_view text) {
  std::string names;
  for (const Collective& collective : kCollectives) {
    if (Letters(text) == Letters(collective.name)) return collective;
    absl::StrAppend(&names, collective.name, ", ");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", text, "\" is not a collective; use ", names, "or all"));
}

}  // namespace weft::bench
