// A small language model that predicts a byte from the four before it: a sum of
// embeddings, a tanh hidden layer, and a softmax. It knows nothing of Weft.

#ifndef WEFT_EXAMPLES_MODEL_H_
#define WEFT_EXAMPLES_MODEL_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

namespace weft::examples {

class Model {
 public:
  static constexpr size_t kContext = 4;  // Bytes that a prediction sees.
  static constexpr size_t kBatch = 256;  // Predictions in a step.

  // All weights start at zero.
  Model();

  // Draws the same random weights every time.
  void Randomize();

  std::span<float> weights() { return weights_; }
  std::span<float> gradient() { return gradient_; }

  // Sets gradient() to what one of `shares` shares of this step's batch adds to
  // the gradient of the batch's mean loss. Returns what it adds to that loss.
  // The batch depends on the text and the step alone.
  double Backward(std::string_view text, int step, int share, int shares);

  // Descends along gradient(), with momentum and a rate that falls to zero.
  void Update(int step, int steps);

  // The mean loss on the text, or on a fixed sample of a long one. All losses
  // are in bits a byte.
  double Loss(std::string_view text) const;

 private:
  std::vector<float> weights_;
  std::vector<float> gradient_;
  std::vector<float> velocity_;
};

}  // namespace weft::examples

#endif  // WEFT_EXAMPLES_MODEL_H_
