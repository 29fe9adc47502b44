#include "weft/examples/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>

namespace weft::examples {
namespace {

constexpr size_t kBytes = 256;
constexpr size_t kHidden = 64;

// The weights lie in one array, so that one collective covers them all.
constexpr size_t kEmbeddings = 0;  // [kContext][kBytes][kHidden]
constexpr size_t kOutput =
    Model::kContext * kBytes * kHidden;               // [kBytes][kHidden]
constexpr size_t kBias = kOutput + kBytes * kHidden;  // [kBytes]
constexpr size_t kWeights = kBias + kBytes;

// Each embedding is met in few of a batch's examples, so it takes longer steps.
constexpr float kEmbeddingRate = 2.0f;
constexpr float kOutputRate = 0.1f;
constexpr float kMomentum = 0.9f;

constexpr size_t kLossSample = 16384;

using Hidden = std::array<float, kHidden>;

// A byte to predict is given as a pointer into the text, after its context.
size_t Embedding(const char* target, size_t back) {
  const auto byte = static_cast<uint8_t>(*(target - 1 - back));
  return kEmbeddings + (back * kBytes + byte) * kHidden;
}

const char* RandomTarget(std::string_view text, std::mt19937_64& random) {
  return &text[Model::kContext + random() % (text.size() - Model::kContext)];
}

void AddScaled(float scale, const float* __restrict from,
               float* __restrict to) {
  for (size_t i = 0; i < kHidden; ++i) to[i] += scale * from[i];
}

// Keeps several sums, since a compiler may not reorder one to vectorise it.
float Dot(const float* a, const float* b) {
  std::array<float, 8> sums = {};
  for (size_t i = 0; i < kHidden; i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += a[i + j] * b[i + j];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0f);
}

struct Prediction {
  Hidden hidden = {};
  std::array<float, kBytes> probabilities;
  double loss;
};

Prediction Predict(const float* weights, const char* target) {
  Prediction p;
  for (size_t back = 0; back < Model::kContext; ++back) {
    AddScaled(1, weights + Embedding(target, back), p.hidden.data());
  }
  for (float& unit : p.hidden) unit = std::tanh(unit);

  std::array<float, kBytes> logits;
  for (size_t byte = 0; byte < kBytes; ++byte) {
    logits[byte] = weights[kBias + byte] +
                   Dot(weights + kOutput + byte * kHidden, p.hidden.data());
  }
  const float largest = std::ranges::max(logits);
  float total = 0;
  for (size_t byte = 0; byte < kBytes; ++byte) {
    total += p.probabilities[byte] = std::exp(logits[byte] - largest);
  }
  for (float& probability : p.probabilities) probability /= total;
  p.loss = (std::log(total) + largest - logits[static_cast<uint8_t>(*target)]) /
           std::log(2.0);
  return p;
}

// Adds one example's part of the batch's gradient, and returns its loss.
double Backpropagate(const float* weights, const char* target,
                     float* gradient) {
  Prediction p = Predict(weights, target);
  p.probabilities[static_cast<uint8_t>(*target)] -= 1;
  Hidden blame = {};
  for (size_t byte = 0; byte < kBytes; ++byte) {
    const float error = p.probabilities[byte] / Model::kBatch;
    const size_t row = kOutput + byte * kHidden;
    gradient[kBias + byte] += error;
    AddScaled(error, p.hidden.data(), gradient + row);
    AddScaled(error, weights + row, blame.data());
  }
  for (size_t i = 0; i < kHidden; ++i)
    blame[i] *= 1 - p.hidden[i] * p.hidden[i];
  for (size_t back = 0; back < Model::kContext; ++back) {
    AddScaled(1, blame.data(), gradient + Embedding(target, back));
  }
  return p.loss;
}

}  // namespace

Model::Model() : weights_(kWeights), gradient_(kWeights), velocity_(kWeights) {}

void Model::Randomize() {
  std::mt19937_64 random(0);
  std::uniform_real_distribution<float> small(-0.2f, 0.2f);
  for (size_t i = 0; i < kBias; ++i) weights_[i] = small(random);
}

double Model::Backward(std::string_view text, int step, int share, int shares) {
  std::ranges::fill(gradient_, 0.0f);
  std::mt19937_64 random(step + 1);
  double loss = 0;
  for (size_t i = 0; i < kBatch; ++i) {
    const char* const target = RandomTarget(text, random);
    if (static_cast<int>(i) % shares != share) continue;
    loss += Backpropagate(weights_.data(), target, gradient_.data());
  }
  return loss / kBatch;
}

void Model::Update(int step, int steps) {
  const float decay = 1 - static_cast<float>(step) / static_cast<float>(steps);
  const auto descend = [&](size_t begin, size_t end, float rate) {
    for (size_t i = begin; i < end; ++i) {
      velocity_[i] = kMomentum * velocity_[i] + gradient_[i];
      weights_[i] -= rate * velocity_[i];
    }
  };
  descend(kEmbeddings, kOutput, decay * kEmbeddingRate);
  descend(kOutput, kWeights, decay * kOutputRate);
}

double Model::Loss(std::string_view text) const {
  const size_t count = std::min(text.size() - kContext, kLossSample);
  std::mt19937_64 random(0);
  double loss = 0;
  for (size_t i = 0; i < count; ++i) {
    const char* const target =
        count < kLossSample ? &text[kContext + i] : RandomTarget(text, random);
    loss += Predict(weights_.data(), target).loss;
  }
  return loss / static_cast<double>(count);
}

}  // namespace weft::examples
