#include "weft/process_group/algorithms/bruck.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "weft/base/status_macros.h"

namespace weft {
namespace {

// Goes before each piece in a bundle. The ranks on the way do not know it.
using Length = uint16_t;
static_assert(Bruck::kMaxPiece <= std::numeric_limits<Length>::max());

std::vector<int> AllRanks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// The digits that it takes to write every distance below `size`.
int Digits(int size, int radix) {
  int digits = 0;
  for (int64_t reach = 1; reach < size; reach *= radix) ++digits;
  return digits;
}

}  // namespace

Bruck::Bruck(int rank, int size) : Bruck(rank, AllRanks(size)) {}

Bruck::Bruck(int place, std::vector<int> peers)
    : peers_(std::move(peers)),
      rank_(place),
      size_(static_cast<int>(peers_.size())),
      rounds_(Digits(size_, kMaxRadix)),
      arrived_(size_) {
  // The lowest radix that takes no more rounds sends the fewest messages.
  while (Digits(size_, radix_) > rounds_) ++radix_;
}

// A rank holds the records of the `held` ranks from itself on, back to back. A
// round fetches as many again from each of the ranks a multiple of that away.
absl::Status Bruck::Gather(
    MutableBytes space, size_t own_size, absl::FunctionRef<size_t(int)> room,
    absl::FunctionRef<absl::StatusOr<size_t>(int, Bytes)> measure,
    Round round) {
  arrived_[rank_] = space.first(own_size);
  std::byte* end = space.data() + own_size;
  MutableBytes vacant = space.subspan(room(rank_));
  for (int held = 1; held < size_; held *= radix_) {
    const int reach = std::min(held * radix_, size_);
    sends_.clear();
    receives_.clear();
    for (int first = held; first < reach; first += held) {
      const int count = std::min(held, size_ - first);
      size_t rooms = 0;
      for (int i = 0; i < count; ++i) rooms += room(At(first + i));
      const size_t filled = arrived_[At(count - 1)].end() - space.data();
      sends_.push_back({peers_[At(-first)], space.first(filled)});
      receives_.push_back({peers_[At(first)], vacant.first(rooms)});
      vacant.remove_prefix(rooms);
    }
    WEFT_RETURN_IF_ERROR(round(sends_, receives_));

    for (int distance = held; distance < reach; ++distance) {
      MutableBytes& rest = receives_[distance / held - 1].data;
      WEFT_ASSIGN_OR_RETURN(const size_t length, measure(At(distance), rest));
      std::byte* place = rest.data();
      if (reach < size_) {  // It has further to go, so close the gap.
        if (length > 0) std::memmove(end, place, length);
        place = std::exchange(end, end + length);
      }
      arrived_[At(distance)] = {place, length};
      rest.remove_prefix(length);
    }
  }
  return absl::OkStatus();
}

absl::Status Bruck::ExchangeHeaders(const CallHeader& mine, MutableBytes space,
                                    absl::Span<CallHeader> all, Round round) {
  const size_t room = space.size() / size_;
  WEFT_RETURN_IF_ERROR(Gather(
      space, Encode(mine, space.data()) - space.data(),
      [room](int) { return room; },
      [room](int, Bytes rest) -> absl::StatusOr<size_t> {
        rest = rest.first(room);
        WEFT_RETURN_IF_ERROR(Decode(rest).status());
        return room - rest.size();
      },
      round));
  for (int rank = 0; rank < size_; ++rank) {
    Bytes record = from(rank);
    WEFT_ASSIGN_OR_RETURN(all[rank], Decode(record));
  }
  return absl::OkStatus();
}

// Every rank holds one piece for each distance throughout, though whose it is
// changes. A round moves each piece on by one digit of its distance.
absl::Status Bruck::Deal(absl::Span<const Bytes> pieces, size_t longest,
                         Round round) {
  held_.resize(size_);
  for (int distance = 0; distance < size_; ++distance) {
    held_[distance] = pieces[At(distance)];
  }
  // Pieces stay where they arrive, so each round has an inbox of its own.
  const size_t cell = sizeof(Length) + longest;
  const MutableBytes bundles = bundles_.Get(cell * size_ * (rounds_ + 1));
  std::byte* inbox = bundles.data() + cell * size_;

  for (int unit = 1; unit < size_; unit *= radix_) {
    const int digits = std::min(radix_, (size_ + unit - 1) / unit);
    const auto for_each_distance = [&](int digit, auto visit) {
      for (int first = digit * unit; first < size_; first += unit * radix_) {
        const int end = std::min(first + unit, size_);
        for (int distance = first; distance < end; ++distance) visit(distance);
      }
    };

    sends_.clear();
    receives_.clear();
    std::byte* outbox = bundles.data();
    std::byte* next = inbox;
    for (int digit = 1; digit < digits; ++digit) {
      const std::byte* const bundle = outbox;
      size_t room = 0;
      for_each_distance(digit, [&](int distance) {
        const Bytes piece = held_[distance];
        CopyBytes(BytesOf(static_cast<Length>(piece.size())), outbox);
        CopyBytes(piece, outbox + sizeof(Length));
        outbox += sizeof(Length) + piece.size();
        room += cell;
      });
      sends_.push_back(
          {peers_[At(digit * unit)], Bytes(bundle, outbox - bundle)});
      receives_.push_back({peers_[At(-digit * unit)], {next, room}});
      next += room;
    }
    WEFT_RETURN_IF_ERROR(round(sends_, receives_));

    bool malformed = false;
    for (int digit = 1; digit < digits; ++digit) {
      const std::byte* bundle = inbox;
      for_each_distance(digit, [&](int distance) {
        Length length = 0;
        std::memcpy(&length, bundle, sizeof(length));
        malformed |= length > longest;
        held_[distance] = {bundle + sizeof(length), malformed ? 0u : length};
        bundle = held_[distance].end();
        inbox += cell;
      });
    }
    if (malformed) return absl::DataLossError("a peer sent a malformed bundle");
  }

  for (int distance = 0; distance < size_; ++distance) {
    arrived_[At(-distance)] = held_[distance];
  }
  return absl::OkStatus();
}

}  // namespace weft
