#include "weft/process_group/core/flight_recorder_dump.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;
using State = FlightRecorder::State;

// Gives times in microseconds since 1970, so that ranks can be compared.
class Clock {
 public:
  int64_t start(const FlightRecorder::Span& span) const {
    return At(span.start);
  }

  // So far, if it is still running.
  int64_t duration(const FlightRecorder::Span& span) const {
    return At(span.state == State::kRunning ? now_ : span.end) - start(span);
  }

 private:
  int64_t At(FlightRecorder::Time time) const {
    return absl::ToUnixMicros(date_ + absl::FromChrono(time - now_));
  }

  const FlightRecorder::Time now_ = FlightRecorder::Time::clock::now();
  const absl::Time date_ = absl::Now();
};

const char* Word(State state) {
  return state == State::kRunning ? "running"
         : state == State::kDone  ? "done"
                                  : "failed";
}

Json Fields(const FlightRecorder::Call& call) {
  constexpr const char* kForms[] = {"even",   "uneven", "list",
                                    "folded", "sliced", "refused"};
  using enum Collective;
  const Descriptor& descriptor = call.descriptor;
  const Collective collective = descriptor.collective;
  Json json = {{"name", Name(collective)},
               {"sequence", call.sequence},
               {"form", kForms[static_cast<int>(descriptor.form)]}};
  if (collective == kBarrier || descriptor.form == Form::kRefused) return json;
  json["dtype"] = Name(descriptor.dtype);
  json["count"] = descriptor.count;
  if (Reduces(collective)) json["op"] = Name(descriptor.op);
  if (collective == kBroadcast || collective == kReduce ||
      collective == kGather || collective == kScatter) {
    json["root"] = int{descriptor.root};
  }
  return json;
}

Json Fields(const FlightRecorder::Message& message) {
  return {{"name", message.is_send ? "send" : "recv"},
          {"peer", message.peer < 0 ? Json() : Json(message.peer)},
          {"tag", message.tag},
          {"dtype", Name(message.dtype)},
          {"count", message.count}};
}

Json Fields(const FlightRecorder::Step& step) {
  return {
      {"name", step.name}, {"sequence", step.sequence}, {"chunk", step.chunk}};
}

// Names are the user's, and need not be UTF-8.
std::string Print(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string GroupHistory::ToJson() const {
  const Clock clock;
  const auto list = [&](const auto& spans) {
    Json all = Json::array();
    for (const auto& span : spans) {
      Json entry = Fields(span);
      entry["state"] = Word(span.state);
      entry["start_us"] = clock.start(span);
      entry["duration_us"] = clock.duration(span);
      all.push_back(std::move(entry));
    }
    return all;
  };
  const Member& self = members[rank];
  return Print({{"group", group},
                {"rank", rank},
                {"size", members.size()},
                {"job_rank", self.job_rank},
                {"host", self.host},
                {"pid", self.pid},
                {"backend", backend},
                {"error", status.ok() ? Json() : Json(status.message())},
                {"collectives", list(recorder.calls)},
                {"messages", list(recorder.messages)},
                {"steps", list(recorder.steps)}},
               /*indent=*/1);
}

std::string GroupHistory::ToTrace() const {
  const Clock clock;
  // Each rank is a process, so that the events of several can be joined.
  const int pid = members[rank].job_rank + 1;
  Json events = Json::array();
  const auto name = [&](const char* what, size_t track, std::string_view text) {
    events.push_back({{"ph", "M"},
                      {"name", what},
                      {"pid", pid},
                      {"tid", track},
                      {"args", {{"name", text}}}});
  };
  const auto add = [&](size_t track, const auto& span) {
    Json args = Fields(span);
    args["state"] = Word(span.state);
    if (span.state != State::kDone && !status.ok()) {
      args["error"] = status.message();
    }
    events.push_back({{"ph", "X"},
                      {"name", args["name"]},
                      {"pid", pid},
                      {"tid", track},
                      {"ts", clock.start(span)},
                      {"dur", clock.duration(span)},
                      {"args", args}});
  };

  // Thread ids must differ between processes too.
  const size_t calls = pid * 2 * FlightRecorder::kMessages;
  name("process_name", calls, Describe(members, rank));
  name("thread_name", calls, absl::StrCat(group, ": collectives"));
  for (const FlightRecorder::Call& call : recorder.calls) add(calls, call);

  const size_t lanes = calls + 1;
  for (size_t lane = 0; lane < recorder.lanes.size(); ++lane) {
    name("thread_name", lanes + lane, recorder.lanes[lane]);
  }
  for (const FlightRecorder::Step& step : recorder.steps)
    add(lanes + step.lane, step);

  // Messages overlap, and each takes the first track that is free.
  const size_t messages = lanes + recorder.lanes.size();
  std::vector<int64_t> busy_until;
  for (const FlightRecorder::Message& message : recorder.messages) {
    const int64_t start = clock.start(message);
    const size_t track =
        std::ranges::find_if(busy_until,
                             [&](int64_t end) { return end <= start; }) -
        busy_until.begin();
    if (track == busy_until.size()) {
      busy_until.emplace_back();
      name("thread_name", messages + track, "messages");
    }
    busy_until[track] = start + clock.duration(message);
    add(messages + track, message);
  }
  return Print({{"traceEvents", std::move(events)}}, /*indent=*/-1);
}

}  // namespace weft
