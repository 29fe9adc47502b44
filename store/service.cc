#include "weft/store/service.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/memory_budget.h"
#include "weft/net/shared_part.h"
#include "weft/store/key_index.h"
#include "weft/store/protocol.h"
#include "weft/store/store.h"
#include "weft/store/table.h"

namespace weft::store_internal {
namespace {

using net::PeerId;

// Names a request among those of all clients.
using Ticket = std::pair<PeerId, RequestId>;
using Keys = absl::InlinedVector<std::string_view, 1>;

// A handler returns this for a request that no client of this version sends.
absl::Status Malformed() { return absl::DataLossError("malformed request"); }

uint32_t ReadCount(WireReader& reader) {
  const uint32_t count = reader.U32();
  if (count > StoreLimits::kMaxBatchKeys) reader.Fail();
  return count;
}

Keys ReadKeys(WireReader& reader) {
  Keys keys;
  for (uint32_t left = ReadCount(reader); left > 0 && reader.ok(); --left) {
    keys.push_back(reader.Bytes());
  }
  return keys;
}

Table::Owner ReadOwner(WireReader& reader, Ticket ticket) {
  return reader.U8() != 0 ? ticket.first : Table::kNobody;
}

WireWriter Begin(Kind kind, Ticket ticket) {
  WireWriter message;
  message.U8(static_cast<uint8_t>(kind)).U64(ticket.second);
  return message;
}

// A message with values, of which it copies only the small ones.
struct MessageWithValues {
  void Append(const Table::Value& value) {
    constexpr size_t kSmallestShared = 256;
    if (value->size() < kSmallestShared) {
      fields.Bytes(*value);
      return;
    }
    fields.U32(static_cast<uint32_t>(value->size()));
    shared.push_back({fields.view().size(), value});
  }

  WireWriter fields;
  absl::InlinedVector<net::SharedPart, 1> shared;
};

size_t MemoryLimit(const StoreLimits& limits) {
  return limits.max_memory_bytes.value_or(
      2 * std::clamp(limits.max_total_bytes, StoreLimits().max_total_bytes,
                     std::numeric_limits<size_t>::max() / 2));
}

absl::Status CheckBatch(std::string_view what, size_t bytes) {
  if (bytes <= StoreLimits::kMaxBatchBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " come to ", bytes, " bytes, over the store's limit of ",
      StoreLimits::kMaxBatchBytes, " at once; ask for fewer keys"));
}

class StoreService final : public net::Service {
 public:
  explicit StoreService(const StoreLimits& limits)
      : max_pending_bytes_(limits.max_pending_bytes),
        budget_(MemoryLimit(limits)),
        table_(limits, budget_) {}

  net::MemoryBudget* budget() override { return &budget_; }

  bool OnMessage(PeerId peer, std::string_view message,
                 net::Peers& peers) override {
    peers_ = &peers;
    WireReader reader(message);
    const auto op = static_cast<Op>(reader.U8());
    const Ticket ticket(peer, reader.U64());
    const absl::Status status = Handle(op, ticket, reader);
    if (absl::IsDataLoss(status)) return false;
    ReplyIfError(ticket, status);
    return true;
  }

  void OnClose(PeerId peer, net::Peers& peers) override {
    peers_ = &peers;
    auto pending = pending_.lower_bound({peer, 0});
    while (pending != pending_.end() && pending->first.first == peer) {
      Release(pending++);
    }
    pending_bytes_.erase(peer);
    for (const std::string& key : table_.OwnedBy(peer)) Erase(key);
  }

 private:
  // A wait or a watch in force.
  struct Pending {
    std::string_view indexed_key() const { return keys[cursor]; }

    Op op;
    std::vector<std::string> keys;  // A watch has one: its prefix.
    size_t cursor = 0;              // A wait is filed under one missing key.
    size_t charge = 0;              // Against max_pending_bytes.
    size_t memory = 0;              // Against the budget.
  };
  using PendingMap = std::map<Ticket, Pending>;

  // A handler that returns OK has replied, or will. Each reads all of its
  // fields before it changes anything.
  absl::Status Handle(Op op, Ticket ticket, WireReader& reader) {
    switch (op) {
      case Op::kSet:
        return HandleSet(ticket, reader);
      case Op::kGet:
      case Op::kWait:
        return HandleGetOrWait(op, ticket, reader);
      case Op::kAdd:
        return HandleAdd(ticket, reader);
      case Op::kCompareAndSet:
        return HandleCompareAndSet(ticket, reader);
      case Op::kDelete:
        return HandleDelete(ticket, reader);
      case Op::kCount:
        return HandleCount(ticket, reader);
      case Op::kWatch:
        return HandleWatch(ticket, reader);
      case Op::kCancel:
        return HandleCancel(ticket, reader);
    }
    return Malformed();
  }

  absl::Status HandleSet(Ticket ticket, WireReader& reader) {
    const Table::Owner owner = ReadOwner(reader, ticket);
    absl::InlinedVector<Table::Entry, 1> entries;
    for (uint32_t left = ReadCount(reader); left > 0 && reader.ok(); --left) {
      const std::string_view key = reader.Bytes();
      entries.emplace_back(key, reader.Bytes());
    }
    if (!reader.done()) return Malformed();
    WEFT_RETURN_IF_ERROR(Set(entries, owner));
    return Reply(ticket, Begin(Kind::kResult, ticket));
  }

  absl::Status HandleGetOrWait(Op op, Ticket ticket, WireReader& reader) {
    const bool may_wait = reader.U8() != 0;
    const Keys keys = ReadKeys(reader);
    if (!reader.done()) return Malformed();
    for (std::string_view key : keys) {
      WEFT_RETURN_IF_ERROR(table_.CheckKey(key));
    }
    const std::optional<size_t> missing = FindMissing(keys, 0);
    if (!missing.has_value()) return ReplyWithValues(op, ticket, keys);
    if (!may_wait) return DescribeMissing(keys);
    WEFT_RETURN_IF_ERROR(Hold(op, ticket, keys, *missing));
    waits_.Insert(keys[*missing], ticket);
    return absl::OkStatus();
  }

  absl::Status HandleAdd(Ticket ticket, WireReader& reader) {
    const std::string_view key = reader.Bytes();
    const auto amount = static_cast<int64_t>(reader.U64());
    if (!reader.done()) return Malformed();
    int64_t before = 0;
    if (!absl::SimpleAtoi(table_.Find(key).value_or("0"), &before)) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot add to key ", QuoteKey(key),
                       ": it does not hold a 64-bit decimal integer"));
    }
    int64_t sum = 0;
    if (__builtin_add_overflow(before, amount, &sum)) {
      return absl::OutOfRangeError(absl::StrCat("adding ", amount, " to key ",
                                                QuoteKey(key), ", which holds ",
                                                before, ", overflows 64 bits"));
    }
    const std::string text = absl::StrCat(sum);
    WEFT_RETURN_IF_ERROR(Set({{key, text}}, Table::kNobody));
    return Reply(ticket, Begin(Kind::kResult, ticket).U64(sum));
  }

  absl::Status HandleCompareAndSet(Ticket ticket, WireReader& reader) {
    const Table::Owner owner = ReadOwner(reader, ticket);
    const std::string_view key = reader.Bytes();
    const bool expect_key = reader.U8() != 0;
    const std::string_view expected = reader.Bytes();
    const std::string_view desired = reader.Bytes();
    if (!reader.done()) return Malformed();
    const std::optional<std::string_view> held = table_.Find(key);
    const bool swap = expect_key ? held == expected : !held.has_value();
    if (!swap) {
      MessageWithValues result = {Begin(Kind::kResult, ticket)};
      result.fields.U8(0).U8(held.has_value());
      if (held.has_value()) {
        result.Append(table_.Share(key));
      } else {
        result.fields.Bytes("");
      }
      Send(ticket, result);
      return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(Set({{key, desired}}, owner));
    return Reply(ticket, Begin(Kind::kResult, ticket).U8(1));
  }

  absl::Status HandleDelete(Ticket ticket, WireReader& reader) {
    const Keys keys = ReadKeys(reader);
    if (!reader.done()) return Malformed();
    uint64_t existed = 0;
    for (std::string_view key : keys) existed += Erase(key) ? 1 : 0;
    return Reply(ticket, Begin(Kind::kResult, ticket).U64(existed));
  }

  absl::Status HandleCount(Ticket ticket, WireReader& reader) {
    const std::string_view prefix = reader.Bytes();
    if (!reader.done()) return Malformed();
    uint64_t count = 0;
    table_.ForEach(
        prefix, [&count](std::string_view, const Table::Value&) { ++count; });
    return Reply(ticket, Begin(Kind::kResult, ticket).U64(count));
  }

  absl::Status HandleWatch(Ticket ticket, WireReader& reader) {
    const auto reports = static_cast<Reports>(reader.U8());
    const std::string_view prefix = reader.Bytes();
    if (!reader.done() || reports > Reports::kDeletions) return Malformed();
    WEFT_RETURN_IF_ERROR(table_.CheckKey(prefix));
    const bool hears_sets = reports != Reports::kDeletions;
    size_t bytes = 0;
    if (hears_sets) {
      table_.ForEach(prefix, [&](std::string_view key, const auto& value) {
        bytes += key.size() + value->size();
      });
    }
    WEFT_RETURN_IF_ERROR(CheckBatch("the first reports of the watch", bytes));
    WEFT_RETURN_IF_ERROR(Hold(Op::kWatch, ticket, {prefix}, 0));
    if (hears_sets) set_watches_.Insert(prefix, ticket);
    if (reports != Reports::kSets) deletion_watches_.Insert(prefix, ticket);
    WEFT_RETURN_IF_ERROR(Reply(ticket, Begin(Kind::kResult, ticket)));
    if (!hears_sets) return absl::OkStatus();
    table_.ForEach(prefix, [&](std::string_view key, const auto& value) {
      Report(ticket, key.substr(prefix.size()), value);
    });
    return absl::OkStatus();
  }

  absl::Status HandleCancel(Ticket ticket, const WireReader& reader) {
    if (!reader.done()) return Malformed();
    const auto found = pending_.find(ticket);
    if (found == pending_.end()) return absl::OkStatus();
    const Pending pending = Release(found);
    return pending.op == Op::kWatch ? absl::OkStatus()
                                    : DescribeMissing(pending.keys);
  }

  // Every change goes through Set or Erase.
  absl::Status Set(absl::Span<const Table::Entry> entries, Table::Owner owner) {
    WEFT_ASSIGN_OR_RETURN(const Table::Values values,
                          table_.Set(entries, owner));
    for (size_t i = 0; i < entries.size(); ++i) {
      const std::string_view key = entries[i].first;
      set_watches_.ForEachPrefixOf(key, [&](Ticket watch, size_t skip) {
        Report(watch, key.substr(skip), values[i]);
      });
      for (const Ticket& wait : waits_.Take(key)) Advance(wait);
    }
    return absl::OkStatus();
  }

  bool Erase(std::string_view key) {
    if (!table_.Erase(key)) return false;
    deletion_watches_.ForEachPrefixOf(key, [&](Ticket watch, size_t skip) {
      Report(watch, key.substr(skip), nullptr);
    });
    return true;
  }

  absl::Status Hold(Op op, Ticket ticket, const Keys& keys, size_t cursor) {
    if (pending_.contains(ticket)) return Malformed();
    size_t charge = 0;
    size_t longest = 0;
    for (std::string_view key : keys) {
      charge += key.size() + StoreLimits::kOverheadBytes;
      longest = std::max(longest, key.size());
    }
    size_t& held = pending_bytes_[ticket.first];
    if (held + charge > max_pending_bytes_) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "this client's waits and watches would come to ", held + charge,
          " bytes, over the store's max_pending_bytes of ",
          max_pending_bytes_));
    }
    // It is filed in up to two indexes, each with a copy of one key.
    constexpr size_t kNodeBytes = 512;
    const size_t memory = charge + kNodeBytes + 2 * longest;
    WEFT_RETURN_IF_ERROR(budget_.CheckState(
        memory, op == Op::kWatch ? "this watch" : "this wait"));
    held += charge;
    pending_memory_.Set(pending_memory_.bytes() + memory);
    pending_.emplace(ticket, Pending{.op = op,
                                     .keys = {keys.begin(), keys.end()},
                                     .cursor = cursor,
                                     .charge = charge,
                                     .memory = memory});
    return absl::OkStatus();
  }

  Pending Release(PendingMap::iterator found) {
    const Ticket ticket = found->first;
    Pending pending = std::move(found->second);
    pending_.erase(found);
    for (KeyIndex<Ticket>* index :
         {&waits_, &set_watches_, &deletion_watches_}) {
      index->Erase(pending.indexed_key(), ticket);
    }
    pending_bytes_[ticket.first] -= pending.charge;
    pending_memory_.Set(pending_memory_.bytes() - pending.memory);
    return pending;
  }

  // Files a wait under its next missing key, or answers it.
  void Advance(Ticket ticket) {
    const auto found = pending_.find(ticket);
    Pending& wait = found->second;
    if (const auto missing = FindMissing(wait.keys, wait.cursor)) {
      wait.cursor = *missing;
      waits_.Insert(wait.indexed_key(), ticket);
      return;
    }
    ReplyIfError(ticket, ReplyWithValues(wait.op, ticket, wait.keys));
    Release(found);
  }

  // Goes once round the keys, since those before `start` may have been deleted
  // since they were seen. Unless they were, a wait for n keys costs about 2n
  // look-ups over its life, in whatever order the keys come.
  template <typename Strings>
  std::optional<size_t> FindMissing(const Strings& keys, size_t start) const {
    for (size_t step = 0; step < keys.size(); ++step) {
      const size_t i = (start + step) % keys.size();
      if (!table_.Find(keys[i]).has_value()) return i;
    }
    return std::nullopt;
  }

  template <typename Strings>
  absl::Status DescribeMissing(const Strings& keys) const {
    constexpr size_t kNamed = 16;
    std::string names;
    size_t missing = 0;
    for (std::string_view key : keys) {
      if (table_.Find(key).has_value() || ++missing > kNamed) continue;
      absl::StrAppend(&names, missing > 1 ? ", " : "", QuoteKey(key));
    }
    if (missing > kNamed) {
      absl::StrAppend(&names, " and ", missing - kNamed, " more");
    }
    return absl::DeadlineExceededError(absl::StrCat(
        "the store lacks ", missing > 1 ? "keys " : "key ", names));
  }

  // All of the keys exist.
  template <typename Strings>
  absl::Status ReplyWithValues(Op op, Ticket ticket, const Strings& keys) {
    if (!peers_->IsConnected(ticket.first)) return absl::OkStatus();
    MessageWithValues result = {Begin(Kind::kResult, ticket)};
    if (op == Op::kGet) {
      Table::Values values;
      size_t bytes = 0;
      for (std::string_view key : keys) {
        bytes += values.emplace_back(table_.Share(key))->size();
      }
      WEFT_RETURN_IF_ERROR(CheckBatch("the values", bytes));
      for (const Table::Value& value : values) result.Append(value);
    }
    Send(ticket, result);
    return absl::OkStatus();
  }

  void Send(Ticket ticket, const MessageWithValues& message) {
    peers_->SendShared(ticket.first, message.fields.view(), message.shared);
  }

  absl::Status Reply(Ticket ticket, const WireWriter& result) {
    peers_->Send(ticket.first, result.view());
    return absl::OkStatus();
  }

  void ReplyIfError(Ticket ticket, const absl::Status& status) {
    if (status.ok()) return;
    peers_->Send(ticket.first, Begin(Kind::kError, ticket)
                                   .U8(static_cast<uint8_t>(status.code()))
                                   .Bytes(status.message())
                                   .view());
  }

  // `key` is what follows the watch's prefix. A null `value` is a deletion.
  void Report(Ticket watch, std::string_view key, const Table::Value& value) {
    // A client may have been dropped for the first of very many watches.
    if (!peers_->IsConnected(watch.first)) return;
    MessageWithValues report = {
        Begin(value ? Kind::kKeySet : Kind::kKeyDeleted, watch)};
    report.fields.Bytes(key);
    if (value) report.Append(value);
    Send(watch, report);
  }

  const size_t max_pending_bytes_;
  net::MemoryBudget budget_;
  Table table_;
  net::MemoryBudget::Charge pending_memory_{budget_, net::MemoryBudget::kState};
  PendingMap pending_;
  KeyIndex<Ticket> waits_;
  KeyIndex<Ticket> set_watches_;
  KeyIndex<Ticket> deletion_watches_;
  std::unordered_map<PeerId, size_t> pending_bytes_;
  net::Peers* peers_ = nullptr;  // Of the call in progress.
};

}  // namespace

std::unique_ptr<net::Service> NewService(const StoreLimits& limits) {
  return std::make_unique<StoreService>(limits);
}

}  // namespace weft::store_internal
