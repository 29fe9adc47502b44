#include "weft/tensor/reduce/reference_float8.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

namespace weft::testing {
namespace {

using enum DType;

// The magnitudes in order of their codes, from 0 to `greatest`, and then the
// one that would come next. The step doubles after `run` of them.
std::vector<double> Magnitudes(double step, int run, double greatest) {
  std::vector<double> all = {0};
  while (all.back() <= greatest) {
    if (all.back() == 2 * run * step) step *= 2;
    all.push_back(all.back() + step);
  }
  return all;
}

const std::vector<double>& MagnitudesOf(DType dtype) {
  static const auto* const kAll = [] {
    std::vector<double> powers = Magnitudes(0x1p-127, 1, 0x1p127);
    powers.erase(powers.begin());  // float8_e8m0fnu has no zero.
    return new std::vector<std::vector<double>>{
        Magnitudes(0x1p-9, 8, 448),     Magnitudes(0x1p-10, 8, 240),
        Magnitudes(0x1p-16, 4, 57344),  Magnitudes(0x1p-17, 4, 57344),
        Magnitudes(0x1p-17, 8, 114688), powers};
  }();
  return (
      *kAll)[static_cast<size_t>(dtype) - static_cast<size_t>(kFloat8E4M3Fn)];
}

bool IsFnuz(DType dtype) {
  return dtype == kFloat8E4M3Fnuz || dtype == kFloat8E5M2Fnuz;
}

}  // namespace

double ReferenceFromFloat8(DType dtype, uint8_t bits) {
  const std::vector<double>& all = MagnitudesOf(dtype);
  const bool negative =
      dtype != kFloat8E8M0Fnu && dtype != kFloat8E5M3Fnu && bits >= 128;
  const size_t code = negative ? bits - 128 : bits;
  if (IsFnuz(dtype) && bits == 128) return std::nan("");
  double magnitude = code < all.size() - 1 ? all[code] : std::nan("");
  if (dtype == kFloat8E5M2 && code == all.size() - 1) {
    magnitude = std::numeric_limits<double>::infinity();
  }
  return negative ? -magnitude : magnitude;
}

uint8_t ReferenceToFloat8(DType dtype, double value) {
  const std::vector<double>& all = MagnitudesOf(dtype);
  const size_t beyond = all.size() - 1;
  const double magnitude = std::fabs(value);
  size_t code = beyond;
  if (magnitude < all.back()) {
    code = std::ranges::lower_bound(all, magnitude) - all.begin();
    if (code > 0) {
      const double middle = (all[code - 1] + all[code]) / 2;
      const bool tie_goes_down = dtype != kFloat8E8M0Fnu && code % 2 == 1;
      if (magnitude < middle || (magnitude == middle && tie_goes_down)) --code;
    }
  }
  if (dtype == kFloat8E8M0Fnu) return static_cast<uint8_t>(code);
  if (dtype == kFloat8E5M3Fnu) {
    return std::isnan(value) ? 255 : std::min(code, beyond - 1);
  }
  if (IsFnuz(dtype) && code == 0) return 0;
  if (IsFnuz(dtype) && code == beyond) return 128;
  if (dtype == kFloat8E4M3Fn && code == beyond) --code;
  if (std::isnan(value)) code = 127;
  return static_cast<uint8_t>(std::signbit(value) ? 128 + code : code);
}

}  // namespace weft::testing
