#include "weft/moe/conformance/dense.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace weft::testing {
namespace {

// How many of each rank's slots one expert keeps, handed out one at a time.
Integers Grants(const DenseLayer::Shape& shape, const std::vector<Floats>& ids,
                int64_t expert) {
  Integers grants(ids.size());
  int64_t left = shape.capacity.value_or(INT64_MAX);
  while (left > 0) {
    std::vector<size_t> waiting;
    for (size_t rank = 0; rank < ids.size(); ++rank) {
      if (std::ranges::count(ids[rank], expert) > grants[rank]) {
        waiting.push_back(rank);
      }
    }
    if (waiting.empty()) break;
    if (!shape.fair) waiting.resize(1);
    for (size_t i = 0; i < waiting.size() && left > 0; ++i, --left) {
      ++grants[waiting[(expert + i) % waiting.size()]];
    }
  }
  return grants;
}

}  // namespace

DenseLayer::DenseLayer(Shape shape, std::vector<Floats> ids, uint32_t seed)
    : shape_(shape) {
  std::minstd_rand random(seed + 1);
  const auto draw = [&](size_t count, int most, float unit) {
    Floats values(count);
    for (float& value : values) {
      value = unit * (static_cast<int>(random() % (2 * most + 1)) - most);
    }
    return values;
  };
  std::vector<Integers> grants(shape.experts);
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    grants[expert] = Grants(shape, ids, expert);
  }
  for (Floats& own : ids) {
    const size_t rank = batches_.size();
    const size_t tokens = own.size() / shape.top_k;
    Batch batch = {.kept_ids = own,
                   .tokens = draw(tokens * shape.hidden, 127, 1),
                   .scales = draw(tokens * kScales, 1 << 20, 0x1p-10f),
                   .weights = draw(own.size(), 128, 0x1p-6f),
                   .gradient = draw(tokens * shape.out_width, 8, 1)};
    for (size_t slot = 0; slot < own.size(); ++slot) {
      float& id = batch.kept_ids[slot];
      if (id != -1 && grants[static_cast<size_t>(id)][rank]-- <= 0) id = -1;
      if (id == -1) batch.weights[slot] = NAN;  // It must not be used.
    }
    batch.ids = std::move(own);
    batches_.push_back(std::move(batch));
  }
}

float DenseLayer::Output(const Batch& batch, int64_t slot,
                         int64_t column) const {
  const float in =
      batch
          .tokens[slot / shape_.top_k * shape_.hidden + column % shape_.hidden];
  return static_cast<float>(
      static_cast<int64_t>(in + 37 * batch.kept_ids[slot]) % 128);
}

DenseLayer::OnExperts DenseLayer::Dispatched(int rank, int64_t pad_to) const {
  OnExperts out = {.offsets = {0}};
  const int64_t local = shape_.experts / std::ssize(batches_);
  const int64_t width = shape_.out_width;
  int64_t rows = 0;
  for (int64_t expert = rank * local; expert < (rank + 1) * local; ++expert) {
    for (const Batch& batch : batches_) {
      for (int64_t slot = 0; slot < std::ssize(batch.ids); ++slot) {
        if (batch.kept_ids[slot] != expert) continue;
        ++rows;
        const int64_t token = slot / shape_.top_k;
        for (int64_t i = 0; i < shape_.hidden; ++i) {
          out.tokens.push_back(batch.tokens[token * shape_.hidden + i]);
        }
        for (int64_t i = 0; i < kScales; ++i) {
          out.scales.push_back(batch.scales[token * kScales + i]);
        }
        for (int64_t i = 0; i < width; ++i) {
          out.outputs.push_back(Output(batch, slot, i));
          out.output_gradient.push_back(batch.weights[slot] *
                                        batch.gradient[token * width + i]);
        }
      }
    }
    out.counts.push_back(rows - out.offsets.back());
    while (rows % pad_to != 0) ++rows;
    out.offsets.push_back(rows);
    out.tokens.resize(rows * shape_.hidden);
    out.scales.resize(rows * kScales);
    out.output_gradient.resize(rows * width);
    out.outputs.resize(rows * width, NAN);
  }
  return out;
}

DenseLayer::OnTokens DenseLayer::Combined(int rank) const {
  const Batch& batch = batches_[rank];
  const int64_t width = shape_.out_width;
  OnTokens out = {batch.kept_ids, Floats(count(rank) * width),
                  Floats(count(rank) * width), Floats(batch.ids.size())};
  for (int64_t slot = 0; slot < std::ssize(batch.ids); ++slot) {
    if (batch.kept_ids[slot] == -1) continue;
    for (int64_t i = 0; i < width; ++i) {
      const int64_t at = slot / shape_.top_k * width + i;
      const float output = Output(batch, slot, i);
      out.weighted_sums[at] += batch.weights[slot] * output;
      out.plain_sums[at] += output;
      out.weight_gradient[slot] += batch.gradient[at] * output;
    }
  }
  return out;
}

}  // namespace weft::testing
