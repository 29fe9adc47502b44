#include "weft/tools/doctor/survey.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/tools/launch/rank.h"

namespace weft::doctor {
namespace {

// Beyond this many clusters, only the links of the first are measured.
constexpr size_t kMostForAllPairs = 8;

constexpr double kEnoughSeconds = 0.25;
constexpr size_t kFirstSize = 256 << 10;
constexpr size_t kLastSize = 256 << 20;

struct Link {
  double round_trip = 0;  // Seconds.
  double there = 0;       // Bytes a second.
  double back = 0;
};

template <typename T>
Tensor View(T& values) {
  return Tensor::Borrow(absl::MakeSpan(values));
}

double Seconds() {
  using Clock = std::chrono::steady_clock;
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

// The time for `data` to go from `sender` to the other rank and for an answer
// to come back. Both get the sender's figure.
absl::StatusOr<double> TimeTrip(ProcessGroup& pair, int sender,
                                std::vector<uint8_t>& data) {
  std::array<double, 1> seconds = {};
  WEFT_RETURN_IF_ERROR(pair.Barrier().Wait());
  const double start = Seconds();
  WEFT_RETURN_IF_ERROR(pair.Broadcast(View(data), sender).Wait());
  WEFT_RETURN_IF_ERROR(pair.Barrier().Wait());
  seconds[0] = Seconds() - start;
  WEFT_RETURN_IF_ERROR(pair.Broadcast(View(seconds), sender).Wait());
  return seconds[0];
}

// Doubles the message until it takes long enough, so a slow link is soon done.
absl::StatusOr<double> Bandwidth(ProcessGroup& pair, int sender) {
  for (std::vector<uint8_t> data(kFirstSize);; data.resize(2 * data.size())) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, TimeTrip(pair, sender, data));
    if (seconds >= kEnoughSeconds || data.size() >= kLastSize) {
      return static_cast<double>(data.size()) / seconds;
    }
  }
}

absl::StatusOr<Link> Measure(ProcessGroup& pair) {
  // A barrier needs word from the other side, so two in a row are a round trip.
  std::vector<uint8_t> nothing;
  std::array<double, 21> trips = {};
  for (double& trip : trips) {
    WEFT_ASSIGN_OR_RETURN(trip, TimeTrip(pair, 0, nothing));
  }
  std::ranges::sort(trips);
  Link link = {.round_trip = trips[trips.size() / 2]};
  WEFT_ASSIGN_OR_RETURN(link.there, Bandwidth(pair, 0));
  WEFT_ASSIGN_OR_RETURN(link.back, Bandwidth(pair, 1));
  return link;
}

std::string ClusterName(const Member& member) {
  return absl::StrCat("\"", member.cluster, "\"");
}

absl::StatusOr<std::string> DescribeTopology(Job& job) {
  ProcessGroup& world = job.world();
  std::string transport = world.backend_name();
  if (&job.device() != &Device::Host()) {
    absl::StrAppend(&transport, "; device ", job.device().name());
  }
  WEFT_ASSIGN_OR_RETURN(const auto transports,
                        launch::GatherTexts(world, transport));
  if (world.rank() != 0) return "";

  // By cluster, then by the ranks that share memory, then by transport.
  std::map<std::string, std::map<std::pair<int, std::string>, std::vector<int>>>
      clusters;
  for (const Member& member : world.members()) {
    clusters[ClusterName(member)][{member.host_id, transports[member.job_rank]}]
        .push_back(member.job_rank);
  }
  std::string text = absl::StrCat("Job of ", world.size(), " rank",
                                  world.size() > 1 ? "s" : "");
  if (!job.meeting_point().empty()) {
    absl::StrAppend(&text, ", met through ", job.meeting_point());
  }
  text += "\n";
  for (const auto& [cluster, hosts] : clusters) {
    absl::StrAppend(&text, "  cluster ", cluster, "\n");
    for (const auto& [place, ranks] : hosts) {
      absl::StrAppend(&text, "    host ", world.members()[ranks[0]].host, ": ",
                      ListRanks(ranks), ", over ", place.second, "\n");
    }
  }
  return text;
}

absl::StatusOr<std::string> DescribeLinks(Job& job) {
  ProcessGroup& world = job.world();
  std::map<std::string, int> first_of_cluster;
  std::vector<int> firsts;
  for (const Member& member : world.members()) {
    if (first_of_cluster.emplace(member.cluster, member.job_rank).second) {
      firsts.push_back(member.job_rank);
    }
  }
  if (firsts.size() == 1)
    return "\nIt has one cluster, so no link to measure.\n";

  std::string text = "\nLinks, between the first ranks of two clusters\n";
  const size_t senders = firsts.size() > kMostForAllPairs ? 1 : firsts.size();
  for (size_t i = 0; i < senders; ++i) {
    for (size_t j = i + 1; j < firsts.size(); ++j) {
      WEFT_ASSIGN_OR_RETURN(const auto pair,
                            job.NewGroup("link", {firsts[i], firsts[j]}));
      std::string line;
      if (pair != nullptr) {
        WEFT_ASSIGN_OR_RETURN(const Link link, Measure(*pair));
        line = absl::StrFormat(
            "over %s: round trip %.0f us, %.1f Mbit/s there, %.1f Mbit/s back",
            pair->backend_name(), link.round_trip * 1e6, link.there * 8e-6,
            link.back * 8e-6);
      }
      // The others wait here, and leave the link alone.
      WEFT_ASSIGN_OR_RETURN(const auto lines, launch::GatherTexts(world, line));
      if (world.rank() != 0) continue;
      absl::StrAppend(&text, "  ", ClusterName(world.members()[firsts[i]]),
                      " to ", ClusterName(world.members()[firsts[j]]), " ",
                      lines[firsts[i]], "\n");
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> Survey(Job& job) {
  WEFT_ASSIGN_OR_RETURN(const std::string topology, DescribeTopology(job));
  WEFT_ASSIGN_OR_RETURN(const std::string links, DescribeLinks(job));
  return job.world().rank() == 0 ? topology + links : "";
}

}  // namespace weft::doctor
