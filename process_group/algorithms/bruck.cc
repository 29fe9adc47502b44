#include "weft/process_group/algorithms/bruck.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/header_runs.h"

namespace weft {
namespace {

// Goes before each piece in a bundle. The ranks on the way do not know it.
using Length = uint16_t;
static_assert(Bruck::kMaxPiece <= std::numeric_limits<Length>::max());

// The digits that it takes to write every distance below `size`.
int Digits(int size, int radix) {
  int digits = 0;
  for (int64_t reach = 1; reach < size; reach *= radix) ++digits;
  return digits;
}

}  // namespace

Bruck::Bruck(int rank, int size)
    : rank_(rank),
      size_(size),
      rounds_(Digits(size_, kMaxRadix)),
      arrived_(size_) {
  // The lowest radix that takes no more rounds sends the fewest messages.
  while (Digits(size_, radix_) > rounds_) ++radix_;
}

// A rank holds the pieces of the `held` ranks from itself on, back to back. A
// round fetches as many again from each of the ranks a multiple of that away.
absl::Status Bruck::Gather(MutableBytes space,
                           absl::FunctionRef<size_t(int)> size_of,
                           Round round) {
  std::byte* end = space.data();
  for (int distance = 0; distance < size_; ++distance) {
    arrived_[At(distance)] = {end, size_of(At(distance))};
    end += arrived_[At(distance)].size();
  }
  const auto pieces = [&](int first, int count) {
    const std::byte* const begin = from(At(first)).begin();
    return space.subspan(begin - space.data(),
                         from(At(first + count - 1)).end() - begin);
  };
  for (int held = 1; held < size_; held *= radix_) {
    sends_.clear();
    receives_.clear();
    for (int first = held; first < Reach(held); first += held) {
      const int count = std::min(held, size_ - first);
      sends_.push_back({At(-first), pieces(0, count)});
      receives_.push_back({At(first), pieces(first, count)});
    }
    WEFT_RETURN_IF_ERROR(round(sends_, receives_));
  }
  return absl::OkStatus();
}

// The rounds are Gather's. What has further to go is moved up behind what this
// rank holds, which joins its runs.
absl::Status Bruck::ExchangeHeaders(absl::Span<const CallHeader> mine,
                                    absl::Span<const int> firsts,
                                    MutableBytes space,
                                    absl::Span<CallHeader> all, Round round) {
  const int total = static_cast<int>(all.size());
  const size_t room = space.size() / total;
  const auto first_of = [&](int rank) {
    return firsts.empty() ? rank : firsts[rank];
  };
  // The headers of the ranks from this one on that are nearer than `distance`.
  const auto within = [&](int distance) {
    const int rank = rank_ + distance;
    return (rank < size_ ? first_of(rank) : total + first_of(rank - size_)) -
           first_of(rank_);
  };
  int next = first_of(rank_);
  const auto deliver = [&](const HeaderRun& run) {
    for (int i = 0; i < run.length; ++i) {
      all[next] = run.header;
      if (++next == total) next = 0;
    }
  };

  HeaderWriter writer(space.data());
  for (const CallHeader& header : mine) deliver({writer.Append({header})});
  for (int held = 1; held < size_; held *= radix_) {
    sends_.clear();
    receives_.clear();
    for (int first = held; first < Reach(held); first += held) {
      const int count = std::min(held, size_ - first);
      Bytes message = writer.written();
      if (count < held) {
        Bytes rest = message;
        WEFT_RETURN_IF_ERROR(
            TakeRuns(rest, within(count), [](const HeaderRun&) {}));
        message.remove_suffix(rest.size());
      }
      sends_.push_back({At(-first), message});
      const int start = within(first);
      receives_.push_back(
          {At(first), space.subspan(room * start,
                                    room * (within(first + count) - start))});
    }
    WEFT_RETURN_IF_ERROR(round(sends_, receives_));

    const bool goes_on = Reach(held) < size_;
    for (const Incoming& message : receives_) {
      Bytes rest = message.data;
      WEFT_RETURN_IF_ERROR(TakeRuns(rest, static_cast<int>(rest.size() / room),
                                    [&](HeaderRun run) {
                                      if (goes_on)
                                        run.header = writer.Append(run);
                                      deliver(run);
                                    }));
    }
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
      sends_.push_back({At(digit * unit), Bytes(bundle, outbox - bundle)});
      receives_.push_back({At(-digit * unit), {next, room}});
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
