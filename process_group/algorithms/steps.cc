#include <iterator>

#include "weft/process_group/collectives.h"

namespace weft {
namespace {

template <typename Message>
void Deal(absl::Span<const Message> messages, int ranks, size_t size,
          std::vector<Message> Step::* side, std::vector<Step>& steps) {
  std::vector<size_t> dealt(ranks);
  for (auto [peer, rest] : messages) {
    while (!rest.empty()) {
      const size_t step = dealt[peer] / size;
      const auto part = rest.subspan(0, size - dealt[peer] % size);
      if (step == steps.size()) steps.emplace_back();
      (steps[step].*side).push_back({peer, part});
      dealt[peer] += part.size();
      rest.remove_prefix(part.size());
    }
  }
}

template <typename Message>
std::vector<Message> Take(std::vector<Message>& messages, int rank) {
  const auto is_own = [rank](const Message& each) { return each.peer == rank; };
  std::vector<Message> own;
  std::ranges::copy_if(messages, std::back_inserter(own), is_own);
  std::erase_if(messages, is_own);
  return own;
}

}  // namespace

Step Step::TakeOwn(int rank) {
  return {Take(sends, rank), Take(receives, rank)};
}

std::vector<Step> CutIntoSteps(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives, int ranks,
                               size_t size) {
  std::vector<Step> steps;
  Deal(sends, ranks, size, &Step::sends, steps);
  Deal(receives, ranks, size, &Step::receives, steps);
  return steps;
}

}  // namespace weft
