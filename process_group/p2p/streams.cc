#include "weft/process_group/p2p/streams.h"

#include <algorithm>
#include <list>

#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/copy.h"

namespace weft {
namespace {

// Credit is returned in lots of this size.
constexpr size_t kLot = 128 << 10;

// What a frame takes of the window, so that tiny ones cannot pile up either.
constexpr size_t Cost(size_t payload_size) { return payload_size + 64; }

// A frame that comes before its receive is kept in pieces of this size, which
// the allocator hands out again, where it might map a larger one anew.
constexpr size_t kPieceSize = 32 << 10;

// A queue that keeps its memory, and has none until it is used.
template <typename T>
class Fifo {
 public:
  bool empty() const { return next_ == items_.size(); }
  T& front() { return items_[next_]; }
  void push(T item) { items_.push_back(item); }
  void pop() {
    if (++next_ == items_.size()) clear();
  }
  void clear() {
    items_.clear();
    next_ = 0;
  }

 private:
  std::vector<T> items_;
  size_t next_ = 0;
};

}  // namespace

struct Streams::Piece {
  uint64_t left = 0;
  std::vector<std::byte> payload;
  bool ends_frame = false;
};

// To and from one peer.
struct Streams::Flow {
  int rank = 0;
  size_t window = 0;
  bool active = false;

  // What is left of the running batch.
  std::atomic<size_t>* unfinished = nullptr;
  Fifo<Bytes> sends;
  Fifo<MutableBytes> receives;

  size_t uncredited = 0;     // Sent, and not known to be consumed.
  std::list<Piece> arrived;  // Before their receives.
  size_t held = 0;           // Arrived, and not credited back.
  size_t consumed = 0;       // Of that, what has been handed on.
};

Streams::Streams(Engine& engine, uint64_t group, int rank,
                 absl::Span<const Route> routes)
    : Port(engine.router(), group, kCollectives, rank, routes),
      engine_(engine),
      flows_(routes.size()) {}

Streams::~Streams() { Close(); }

void Streams::Abort() {
  stopped_ = true;
  engine_.Notify();
}

absl::Status Streams::Transfer(absl::Span<const int> ranks,
                               absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives) {
  std::atomic<size_t> unfinished = 1;  // Until all are posted.
  {
    const Router::Lock lock(router_);
    const absl::Status posted = CatchOutOfMemory([&] {
      router_.mutex.AssertHeld();
      return stopped_ ? BackendAborted()
                      : Post(ranks, sends, receives, unfinished);
    });
    if (posted.ok()) --unfinished;
    if (!posted.ok()) OnError(posted);
  }
  engine_.Await([&] { return unfinished == 0 || stopped_; });
  // The lock waits out whoever is still copying. Nobody starts again.
  const Router::Lock lock(router_);
  if (router_.pending > 0) engine_.Remind();
  if (unfinished == 0) return absl::OkStatus();
  return error_.ok() ? BackendAborted() : error_;
}

absl::Status Streams::Post(absl::Span<const int> ranks,
                           absl::Span<const Outgoing> sends,
                           absl::Span<const Incoming> receives,
                           std::atomic<size_t>& unfinished) {
  for (const auto& [peer, data] : sends) {
    if (data.empty()) continue;
    if (const absl::Status* loss = LossOf(ranks[peer])) return *loss;
    Flow& flow = FlowOf(ranks[peer]);
    flow.unfinished = &unfinished;
    ++unfinished;
    flow.sends.push(data);
    if (Push(flow)) Activate(flow);
  }
  for (const auto& [peer, data] : receives) {
    if (data.empty()) continue;
    Flow& flow = FlowOf(ranks[peer]);
    flow.unfinished = &unfinished;
    ++unfinished;
    flow.receives.push(data);
    for (; !flow.receives.empty() && !flow.arrived.empty();
         flow.arrived.pop_front()) {
      const auto& [left, payload, ends_frame] = flow.arrived.front();
      WEFT_RETURN_IF_ERROR(Consume(flow, left, payload, ends_frame));
    }
    const absl::Status* const loss = LossOf(flow.rank);
    if (loss != nullptr && !flow.receives.empty()) return *loss;
  }
  return absl::OkStatus();
}

Streams::Flow& Streams::FlowOf(int rank) {
  if (flows_[rank] == nullptr) {
    // On top of the promised window: credit not yet returned, and costs.
    const size_t window = routes_[rank].transport->window(routes_[rank].peer);
    flows_[rank] = std::make_unique<Flow>(
        Flow{.rank = rank, .window = window + window / 64 + 4 * kLot});
  }
  return *flows_[rank];
}

void Streams::Activate(Flow& flow) {
  if (!flow.active) active_.push_back(&flow);
  flow.active = true;
  Schedule();
}

absl::Status Streams::OnFrame(const Frame& frame, Bytes payload) {
  router_.mutex.AssertHeld();
  if (stopped_) return absl::OkStatus();
  Flow& flow = FlowOf(frame.source);
  if (frame.kind == kCredit && frame.value <= flow.uncredited) {
    flow.uncredited -= frame.value;
    if (!flow.sends.empty()) Activate(flow);
    return absl::OkStatus();
  }
  flow.held += Cost(payload.size());
  if (frame.kind != kData || flow.held > flow.window ||
      payload.size() > frame.value) {
    return Malformed(frame);
  }
  if (!flow.receives.empty()) {
    return Consume(flow, frame.value, payload, /*ends_frame=*/true);
  }
  Keep(flow, frame.value, payload);
  return absl::OkStatus();
}

void Streams::Keep(Flow& flow, uint64_t left, Bytes payload) {
  do {
    const Bytes part = payload.subspan(0, kPieceSize);
    payload.remove_prefix(part.size());
    flow.arrived.push_back({left, {part.begin(), part.end()}, payload.empty()});
    left -= part.size();
  } while (!payload.empty());
}

std::byte* Streams::PlaceFor(const Frame& frame, size_t size) {
  router_.mutex.AssertHeld();
  Flow* const flow = flows_[frame.source].get();
  if (stopped_ || frame.kind != kData || flow == nullptr ||
      flow->receives.empty() || size > flow->receives.front().size()) {
    return nullptr;
  }
  return flow->receives.front().data();
}

absl::Status Streams::Consume(Flow& flow, uint64_t left, Bytes payload,
                              bool ends_frame) {
  MutableBytes& room = flow.receives.front();
  if (left > room.size()) {
    return absl::DataLossError("a peer's message overran its receive");
  }
  if (payload.data() != room.data()) CopyInVectors(payload, room.data());
  room.remove_prefix(payload.size());
  flow.consumed += ends_frame ? Cost(payload.size()) : payload.size();
  if (flow.consumed >= kLot) Activate(flow);
  if (payload.size() == left) {
    flow.receives.pop();
    --*flow.unfinished;
  }
  return absl::OkStatus();
}

bool Streams::Advance() {
  router_.mutex.AssertHeld();
  std::erase_if(active_, [&](Flow* flow) {
    router_.mutex.AssertHeld();
    flow->active = !stopped_ && Push(*flow);
    return !flow->active;
  });
  return !active_.empty();
}

bool Streams::Push(Flow& flow) {
  if (flow.consumed >= kLot) {
    if (!Send(flow.rank, {.kind = kCredit, .value = flow.consumed}))
      return true;
    flow.held -= std::exchange(flow.consumed, 0);
  }
  if (flow.sends.empty() || flow.uncredited + Cost(1) > flow.window)
    return false;
  Bytes& data = flow.sends.front();
  const std::optional<size_t> sent =
      Send(flow.rank, {.kind = kData, .value = data.size()},
           data.subspan(0, flow.window - flow.uncredited - Cost(0)));
  if (!sent) return true;
  flow.uncredited += Cost(*sent);
  data.remove_prefix(*sent);
  if (data.empty()) {
    flow.sends.pop();
    --*flow.unfinished;
  }
  return !flow.sends.empty();
}

bool Streams::OnLoss(int rank) {
  router_.mutex.AssertHeld();
  const Flow* const flow = flows_[rank].get();
  if (flow == nullptr || (flow->sends.empty() && flow->receives.empty())) {
    return false;
  }
  OnError(*LossOf(rank));
  return true;
}

void Streams::OnError(const absl::Status& error) {
  router_.mutex.AssertHeld();
  if (!stopped_.exchange(true)) error_ = error;
  router_.NoteChange();
}

}  // namespace weft
