#include "weft/process_group/agreement.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/request.h"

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
                        : mine.form == Form::kList   ? " on a list"
                        : mine.form == Form::kFolded ? " on folded inputs"
                                                     : "");
  }
  if (mine.root != other.root) return absl::StrCat("passed root ", mine.root);
  if (mine.op != other.op) {
    return absl::StrCat("passed operator ", Name(mine.op));
  }
  if (mine.form == Form::kList) return "";
  if (mine.form == Form::kUneven) {
    return absl::StrCat("passed ", Name(mine.dtype));
  }
  const bool split =
      UsesOf(mine.collective, /*is_root=*/true).in == Use::kSplit;
  return absl::StrCat("passed ", Elements(mine.dtype, mine.count),
                      split ? " for each rank" : "");
}

// The lowest rank whose descriptor is the most frequent one.
int Majority(absl::Span<const Greeting> all) {
  std::map<std::string, int> votes;
  std::vector<const int*> tally;
  for (const Greeting& greeting : all) {
    const Descriptor common = Common(greeting.descriptor);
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

absl::Status ExplainUneven(Sizes sizes, absl::Span<const Member> members,
                           Backend& backend) {
  WEFT_ASSIGN_OR_RETURN(const auto all, GatherSizes(sizes, backend));
  const int size = backend.size();
  for (int from = 0; from < size; ++from) {
    for (int to = 0; to < size; ++to) {
      if (all[from][to] == all[to][size + from]) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          Describe(members, from), " sends ", all[from][to], " elements to ",
          Describe(members, to), ", which expects ", all[to][size + from]));
    }
  }
  return absl::DataLossError(
      "a peer sent a digest that does not fit its sizes");
}

absl::Status ExplainDifference(absl::Span<const Greeting> all, Sizes sizes,
                               absl::Span<const Member> members,
                               Backend& backend) {
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto& [descriptor, reason] = all[rank];
    if (descriptor.form != Form::kRefused) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(members, rank), " refused its arguments to ",
        Name(descriptor.collective), ": ",
        std::string_view(reinterpret_cast<const char*>(reason.data()),
                         reason.size())));
  }

  const int usual = Majority(all);
  int odd = 0;
  while (Common(all[odd].descriptor) == Common(all[usual].descriptor)) ++odd;
  std::string odd_side = Contrast(all[odd].descriptor, all[usual].descriptor);
  std::string usual_side = Contrast(all[usual].descriptor, all[odd].descriptor);
  if (odd_side.empty()) {
    WEFT_ASSIGN_OR_RETURN(const auto lists, GatherSizes(sizes, backend));
    odd_side = ContrastLists(lists[odd], lists[usual]);
    usual_side = ContrastLists(lists[usual], lists[odd]);
  }
  return absl::InvalidArgumentError(absl::StrCat(Describe(members, odd), " ",
                                                 odd_side, ", rank ", usual,
                                                 " ", usual_side));
}

}  // namespace

uint64_t UnevenDigest(int rank, Sizes sizes) {
  const size_t size = sizes.size() / 2;
  uint64_t digest = 0;
  for (size_t peer = 0; peer < size; ++peer) {
    digest += Mix(Mix(Mix(0, rank), peer), sizes[peer]);
    digest -= Mix(Mix(Mix(0, peer), rank), sizes[size + peer]);
  }
  return digest;
}

uint64_t ListDigest(Sizes sizes) {
  uint64_t digest = 0;
  for (const int64_t size : sizes) digest = Mix(digest, size);
  return digest;
}

absl::Status CheckAgreement(absl::Span<const Greeting> all, Sizes sizes,
                            absl::Span<const Member> members,
                            Backend& backend) {
  const Descriptor first = Common(all[0].descriptor);
  uint64_t balance = 0;
  for (const Greeting& greeting : all) {
    const Descriptor& descriptor = greeting.descriptor;
    const bool alike = first.form == Form::kRefused
                           ? descriptor.form == Form::kRefused
                           : Common(descriptor) == first;
    if (!alike) return ExplainDifference(all, sizes, members, backend);
    balance += descriptor.digest;
  }
  if (first.form == Form::kUneven && balance != 0) {
    return ExplainUneven(sizes, members, backend);
  }
  return absl::OkStatus();
}

}  // namespace weft
