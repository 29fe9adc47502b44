#include "weft/process_group/p2p/router.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"

namespace weft {
namespace {

uint64_t PortId(uint64_t group, Port::Protocol protocol) {
  return group << 1 | protocol;
}

uint64_t GroupOf(uint64_t port) { return port >> 1; }

}  // namespace

std::shared_ptr<void> Router::Expect(uint64_t group) {
  std::shared_ptr<void> expectation(this, [group](Router* self) {
    const Lock lock(*self);
    self->early_.erase(PortId(group, Port::kCollectives));
    self->early_.erase(PortId(group, Port::kMessages));
  });
  const Lock lock(*this);
  early_[PortId(group, Port::kCollectives)].emplace();
  early_[PortId(group, Port::kMessages)].emplace();
  return expectation;
}

void Router::Unlock() {
  Deferred* work = std::exchange(first_deferred_, nullptr);
  const bool changed = std::exchange(changed_, false);
  mutex.unlock();
  while (work != nullptr) std::exchange(work, work->next_)->Run();
  if (changed) event_->Signal();
}

void Router::Defer(Deferred& work) {
  (first_deferred_ == nullptr ? first_deferred_ : last_deferred_->next_) =
      &work;
  last_deferred_ = &work;
  changed_ = true;
}

void Router::Alert() {
  alerted_ = true;
  event_->Signal();
}

bool Router::TryPoll() {
  if (!mutex.try_lock()) return false;
  const bool moved = Poll();
  Unlock();
  return moved;
}

bool Router::Poll() {
  moved_ = false;
  for (Link& link : links_) {
    if (!link.status.ok()) continue;
    const auto deliver = [&](int peer, const Transport::Header& header,
                             Bytes payload) {
      mutex.AssertHeld();
      Deliver({link.transport, peer}, std::bit_cast<Frame>(header), payload);
    };
    const auto place = [&](int peer, const Transport::Header& header,
                           size_t size) {
      mutex.AssertHeld();
      return PlaceFor({link.transport, peer}, std::bit_cast<Frame>(header),
                      size);
    };
    const absl::Status status = CatchOutOfMemory([&] {
      mutex.AssertHeld();
      absl::Status polled = link.transport->PollInPlace(deliver, place);
      if (!link.transport->losses_.empty()) PassOnLosses(*link.transport);
      return polled;
    });
    if (status.ok()) continue;
    link.status = status;
    for (const auto& [id, port] : ports_) {
      if (std::ranges::count(port->transports_, link.transport) > 0) {
        port->OnError(status);
      }
    }
  }
  if (alerted_.load() && alerted_.exchange(false)) {
    for (const auto& [id, port] : ports_) {
      port->router_.mutex.AssertHeld();
      port->Schedule();
    }
  }
  if (!scheduled_.empty()) AdvancePorts();
  changed_ |= moved_;
  return moved_;
}

void Router::PrepareToSleep() {
  for (const Link& link : links_) {
    if (link.status.ok()) link.transport->PrepareToSleep();
  }
}

void Router::PassOnLosses(Transport& transport) {
  moved_ = true;
  for (const auto& [peer, why, lasting] :
       std::exchange(transport.losses_, {})) {
    const Route route = {&transport, peer};
    for (const auto& [id, port] : ports_) port->NoteLoss(route, why, lasting);
    for (auto& [id, early] : early_) {
      if (lasting && early) early->push_back({.from = route, .loss = why});
    }
  }
}

void Router::AdvancePorts() {
  pending -= static_cast<int>(std::erase_if(scheduled_, [](Port* port) {
    const absl::Status status = CatchOutOfMemory([&] {
      port->scheduled_ =
          port->Advance() ||
          std::ranges::any_of(port->transports_, &Transport::needs_polling);
      return absl::OkStatus();
    });
    if (!status.ok()) port->OnError(status);
    return !port->scheduled_;
  }));
  // So that the first does not always get what room a shared peer has.
  if (moved_ && scheduled_.size() > 1) {
    std::ranges::rotate(scheduled_, scheduled_.begin() + 1);
  }
}

std::byte* Router::PlaceFor(Route from, const Frame& frame, size_t size) {
  const auto found = ports_.find(frame.port);
  if (found == ports_.end()) return nullptr;
  Port& port = *found->second;
  return port.ComesFrom(from, frame) && port.LossOf(frame.source) == nullptr
             ? port.PlaceFor(frame, size)
             : nullptr;
}

void Router::Deliver(Route from, const Frame& frame, Bytes payload) {
  moved_ = true;
  if (last_port_ == nullptr || last_port_->id_ != frame.port) {
    const auto found = ports_.find(frame.port);
    last_port_ = found == ports_.end() ? nullptr : found->second;
  }
  if (Port* const port = last_port_) {
    const absl::Status status = CatchOutOfMemory([&] {
      if (!port->ComesFrom(from, frame)) return Port::Malformed(frame);
      // After a loss, it may come after frames that never did.
      return port->LossOf(frame.source) ? absl::OkStatus()
                                        : port->OnFrame(frame, payload);
    });
    if (!status.ok()) port->OnError(status);
  } else if (const auto early = early_.find(frame.port);
             early != early_.end() && early->second) {
    const absl::Status kept = CatchOutOfMemory([&] {
      early->second->push_back({from, frame, {payload.begin(), payload.end()}});
      return absl::OkStatus();
    });
    if (!kept.ok()) early->second.reset();
  }
}

void Router::Open(Port& port) {
  // So that nothing below, nor Schedule, can fail.
  links_.reserve(links_.size() + port.transports_.size());
  scheduled_.reserve(ports_.size() + 1);
  ports_.emplace(port.id_, &port);
  changed_ = true;  // A transport could wake nobody until now.
  for (Transport* const transport : port.transports_) {
    auto link = std::ranges::find(links_, transport, &Link::transport);
    if (link == links_.end()) {
      link = links_.insert(link, {transport});
      transport->owner_ = event_;
      transport->event_ = event_.get();
      sleepless_ += transport->wakes() ? 0 : 1;
    }
    ++link->ports;
    if (!link->status.ok()) port.OnError(link->status);
  }
  if (const auto early = early_.extract(port.id_)) {
    if (!early.mapped()) return port.OnError(OutOfMemory());
    for (const auto& [from, frame, payload, loss] : *early.mapped()) {
      loss.ok() ? Deliver(from, frame, payload)
                : port.NoteLoss(from, loss, /*lasting=*/true);
    }
  }
}

void Router::Close(Port& port) {
  if (ports_.erase(port.id_) == 0) return;
  last_port_ = nullptr;
  pending -= static_cast<int>(std::erase(scheduled_, &port));
  port.scheduled_ = true;  // So that it never is again.
  for (Transport* const transport : port.transports_) {
    const auto link = std::ranges::find(links_, transport, &Link::transport);
    if (--link->ports > 0) continue;
    sleepless_ -= transport->wakes() ? 0 : 1;
    links_.erase(link);
  }
}

Port::Port(Router& router, uint64_t group, Protocol protocol, int rank,
           absl::Span<const Route> routes)
    : router_(router),
      rank_(rank),
      routes_(routes),
      id_(PortId(group, protocol)) {
  for (const auto& [transport, peer] : routes) {
    if (transport != nullptr &&
        std::ranges::count(transports_, transport) == 0) {
      transports_.push_back(transport);
    }
  }
}

void Port::Open() {
  const Router::Lock lock(router_);
  router_.Open(*this);
}

void Port::Close() {
  const Router::Lock lock(router_);
  router_.Close(*this);
}

void Port::NoteLoss(Route route, const absl::Status& why, bool lasting) {
  const auto found = std::ranges::find(routes_, route);
  if (found == routes_.end()) return;
  const auto rank = static_cast<int>(found - routes_.begin());
  const auto [loss, is_new] = losses_.try_emplace(
      rank, why.code(),
      absl::StrCat("no connection to rank ", rank, ": ", why.message()));
  if (is_new && !OnLoss(rank) && !lasting) losses_.erase(loss);
}

bool Port::IsFlushed(int rank) {
  if (LossOf(rank) != nullptr) return true;
  const auto [transport, peer] = routes_[rank];
  return transport->Flush(peer, [this](const Transport::Header& header) {
    return GroupOf(std::bit_cast<Frame>(header).port) == GroupOf(id_);
  });
}

void Port::Schedule() {
  if (std::exchange(scheduled_, true)) return;
  router_.scheduled_.push_back(this);
  ++router_.pending;
  router_.changed_ = true;  // Whoever is to poll may be asleep.
}

absl::Status Port::Malformed(const Frame& frame) {
  return absl::DataLossError(
      absl::StrCat("rank ", frame.source, " sent a malformed frame"));
}

}  // namespace weft
