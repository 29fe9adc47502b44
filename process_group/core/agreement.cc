#include "weft/process_group/core/agreement.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/request.h"

namespace weft {
namespace {

// Folds `value` into `hash` with SplitMix64's mixer. absl::Hash would not do:
// it differs from one process to the next.
uint64_t Mix(uint64_t hash, uint64_t value) {
  uint64_t x = hash + value + 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The part of a descriptor that every rank must have alike.
Descriptor Common(Descriptor descriptor) {
  descriptor.place = Place::kHost;
  if (descriptor.form == Form::kUneven) descriptor.count = 0;
  if (descriptor.form != Form::kList) descriptor.digest = 0;
  return descriptor;
}

std::string Elements(DType dtype, int64_t count) {
  return absl::StrCat(Name(dtype), "[", count, "]");
}

// Says what `mine` has in the first respect in which it differs from `other`.
// Empty for lists that differ only in their tensors.
std::string Contrast(const Descriptor& mine, const Descriptor& other) {
  if (mine.collective != other.collective || mine.form != other.form) {
    return absl::StrCat("called ", Name(mine.collective),
                        mine.form == Form::kUneven   ? " with uneven sizes"
                        : mine.form == Form::kSliced ? " on slices"
                        : mine.form == Form::kList   ? " on a list"
                        : mine.form == Form::kFolded ? " on folded inputs"
                                                     : "");
  }
  const int root = mine.root;
  if (mine.form == Form::kSliced) {
    return absl::StrCat("passed rows of ", Elements(mine.dtype, mine.count),
                        " in ", root, " slices for each rank");
  }
  if (root != other.root) return absl::StrCat("passed root ", root);
  if (mine.op != other.op) {
    return absl::StrCat("passed operator ", Name(mine.op));
  }
  if (mine.form == Form::kList) return "";
  if (mine.form == Form::kUneven) {
    return absl::StrCat("passed ", Name(mine.dtype));
  }
  return absl::StrCat("passed ", Elements(mine.dtype, mine.count),
                      SplitsInput(mine.collective) ? " for each rank" : "");
}

// The lowest rank whose descriptor is the most frequent one.
int Majority(absl::Span<const CallHeader> all) {
  std::map<std::string, int> votes;
  std::vector<const int*> tally;
  for (const CallHeader& header : all) {
    const Descriptor common = Common(header.descriptor);
    tally.push_back(&++votes[std::string(reinterpret_cast<const char*>(&common),
                                         sizeof(common))]);
  }
  return static_cast<int>(
      std::ranges::max_element(tally, {}, [](const int* n) { return *n; }) -
      tally.begin());
}

absl::StatusOr<std::vector<std::vector<int64_t>>> GatherSizes(
    Sizes mine, Backend& backend) {
  const auto bytes = [](auto* data, size_t count) {
    return MutableBytes(reinterpret_cast<std::byte*>(data),
                        count * sizeof(*data));
  };
  std::vector<uint64_t> lengths(backend.size());
  std::vector<MutableBytes> pieces(backend.size());
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = bytes(&lengths[i], 1);
  WEFT_RETURN_IF_ERROR(
      backend.AllGather(BytesOf(uint64_t{mine.size()}), pieces));

  std::vector<std::vector<int64_t>> all(backend.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    all[i].resize(lengths[i]);
    pieces[i] = bytes(all[i].data(), lengths[i]);
  }
  std::ranges::copy(mine, all[backend.rank()].begin());
  WEFT_RETURN_IF_ERROR(backend.AllGather(pieces[backend.rank()], pieces));
  return all;
}

std::string ContrastLists(Sizes mine, Sizes other) {
  if (mine.size() != other.size()) {
    return absl::StrCat("passed a list of ", mine.size() / 2);
  }
  const size_t index =
      (std::ranges::mismatch(mine, other).in1 - mine.begin()) / 2;
  if (2 * index == mine.size()) return "passed the same list";
  return absl::StrCat(
      "passed ",
      Elements(static_cast<DType>(mine[2 * index]), mine[2 * index + 1]),
      " as tensor ", index);
}

// `slice_noun` is null if there is one piece for each rank.
absl::Status ExplainUneven(Sizes sizes, absl::Span<const Member> members,
                           Backend& backend, const char* slice_noun) {
  WEFT_ASSIGN_OR_RETURN(const auto all, GatherSizes(sizes, backend));
  const int size = backend.size();
  const size_t half = sizes.size() / 2;
  const size_t slices = half / size;
  for (int from = 0; from < size; ++from) {
    for (size_t index = 0; index < half; ++index) {
      const int to = static_cast<int>(index / slices);
      const size_t slice = index % slices;
      const int64_t sent = all[from][index];
      const int64_t expected = all[to][half + from * slices + slice];
      if (sent == expected) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          Describe(members, from), " sends ", sent,
          slice_noun ? absl::StrCat(" rows for ", slice_noun, " ", slice)
                     : " elements",
          " to ", Describe(members, to), ", which expects ", expected));
    }
  }
  return absl::DataLossError(
      "a peer sent a digest that does not fit its sizes");
}

// A device backend needs every rank of its cluster.
absl::Status CheckPlaces(absl::Span<const CallHeader> all,
                         absl::Span<const Member> members) {
  std::map<std::string_view, int> on_device;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (all[rank].descriptor.place == Place::kDevice) {
      on_device.emplace(members[rank].cluster, rank);
    }
  }
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (all[rank].descriptor.place == Place::kDevice) continue;
    const auto other = on_device.find(members[rank].cluster);
    if (other == on_device.end()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(members, rank), " passed host memory, rank ", other->second,
        " passed device memory; ranks that share a communicator must all pass "
        "one kind"));
  }
  return absl::OkStatus();
}

absl::Status ExplainDifference(absl::Span<const CallHeader> all, Sizes sizes,
                               absl::Span<const Member> members,
                               Backend& backend) {
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto& [descriptor, reason] = all[rank];
    if (descriptor.form != Form::kRefused) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(members, rank), " refused its arguments",
        descriptor.collective == Collective::kUnnamed
            ? ""
            : absl::StrCat(" to ", Name(descriptor.collective)),
        ": ",
        std::string_view(reinterpret_cast<const char*>(reason.data()),
                         reason.size())));
  }

  const int usual = Majority(all);
  int odd = 0;
  while (Common(all[odd].descriptor) == Common(all[usual].descriptor)) ++odd;
  std::string odd_side = Contrast(all[odd].descriptor, all[usual].descriptor);
  std::string usual_side = Contrast(all[usual].descriptor, all[odd].descriptor);
  if (odd_side.empty()) {
    // A launched list has one descriptor, and any other has one for each
    // bucket.
    if (all[odd].descriptor.digest == all[usual].descriptor.digest) {
      WEFT_RETURN_IF_ERROR(CheckPlaces(all, members));
    }
    WEFT_ASSIGN_OR_RETURN(const auto lists, GatherSizes(sizes, backend));
    odd_side = ContrastLists(lists[odd], lists[usual]);
    usual_side = ContrastLists(lists[usual], lists[odd]);
  }
  return absl::InvalidArgumentError(absl::StrCat(Describe(members, odd), " ",
                                                 odd_side, ", rank ", usual,
                                                 " ", usual_side));
}

}  // namespace

uint64_t UnevenDigest(int rank, int ranks, Sizes sizes) {
  const size_t half = sizes.size() / 2;
  const size_t slices = half / ranks;
  uint64_t digest = 0;
  for (size_t index = 0; index < half; ++index) {
    const uint64_t slice = Mix(0, index % slices);
    const size_t peer = index / slices;
    digest += Mix(Mix(Mix(slice, rank), peer), sizes[index]);
    digest -= Mix(Mix(Mix(slice, peer), rank), sizes[half + index]);
  }
  return digest;
}

uint64_t ListDigest(Sizes sizes) {
  uint64_t digest = 0;
  // A sum, so that no hash waits for the one before.
  uint64_t place = 0;
  for (const int64_t size : sizes) {
    digest += Mix(place += 0xd1342543de82ef95, size);
  }
  return digest;
}

absl::Status CheckAgreement(absl::Span<const CallHeader> all, Sizes sizes,
                            absl::Span<const Member> members, Backend& backend,
                            const char* slice_noun) {
  const Descriptor first = Common(all[0].descriptor);
  uint64_t balance = 0;
  bool one_place = true;
  for (const CallHeader& header : all) {
    const Descriptor& descriptor = header.descriptor;
    const bool alike = first.form == Form::kRefused
                           ? descriptor.form == Form::kRefused
                           : Common(descriptor) == first;
    if (!alike) return ExplainDifference(all, sizes, members, backend);
    balance += descriptor.digest;
    one_place &= descriptor.place == all[0].descriptor.place;
  }
  if ((first.form == Form::kUneven || first.form == Form::kSliced) &&
      balance != 0) {
    return ExplainUneven(sizes, members, backend, slice_noun);
  }
  return one_place ? absl::OkStatus() : CheckPlaces(all, members);
}

}  // namespace weft
