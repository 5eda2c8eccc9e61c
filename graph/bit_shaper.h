// From random bits to initial values, in the same float32 operations on the devices and on the host.
//
// A row that was never touched is not stored, so both must give it the same bits. Hence there is no library's
// logarithm here, and no compiler may fuse a product with a sum.
#pragma once

#include <array>
#include <numbers>

namespace shardwright {

/// `Math` has the operations on its `Float`s and `Word`s that C++ has no operator for.
template <typename Math>
class BitShaper {
 public:
  using Float = typename Math::Float;
  using Word = typename Math::Word;

  /// On (-1, 1), and exact.
  [[gnu::always_inline]] static Float uniform(Word bits) { return (Math::count(bits >> 9) + 0.5F) * 0x1p-22F - 1.0F; }

  /// Within the central `mass` of a standard normal.
  [[gnu::always_inline]] static Float normal(Float uniform, Float mass) {
    return apart(inverse_erf(apart(mass * uniform))) * std::numbers::sqrt2_v<float>;
  }

  [[gnu::always_inline]] static Float scaled(Float x, Float center, Float scale) { return center + apart(scale * x); }

 private:
  /// A product as it is, which the minimum keeps from being fused with what follows.
  [[gnu::always_inline]] static Float apart(Float product) { return Math::at_most(product, 0x1.fffffep127F); }

  template <size_t N>
  [[gnu::always_inline]] static Float polynomial(const std::array<float, N>& coefficients, Float at) {
    Float total = apart(at * coefficients[0]) + coefficients[1];
    for (size_t i = 2; i < N; ++i) total = apart(total * at) + coefficients[i];
    return total;
  }

  /// With x = 2^e · m and m in [√½, √2), log m is 2 atanh((m - 1) / (m + 1)), whose series converges quickly.
  [[gnu::always_inline]] static Float logarithm(Float x) {
    constexpr unsigned kOne = 0x3f800000, kRootOfAHalf = 0x3f3504f3;
    const Word shifted = Math::bits(x) + (kOne - kRootOfAHalf);
    const Float exponent = Math::count(shifted >> 23) - 127.0F;
    const Float m = Math::from_bits((shifted & 0x7fffffU) + kRootOfAHalf);
    const Float below = m - 1.0F;
    const Float s = below / (m + 1.0F);
    const Float series = apart(s * polynomial(std::array{2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}, s * s));
    return series + apart(exponent * std::numbers::ln2_v<float>);
  }

  /// The single-precision polynomials of M. Giles, "Approximating the erfinv function" (2010).
  [[gnu::always_inline]] static Float inverse_erf(Float x) {
    constexpr std::array kCentral = {2.81022636e-08F,  3.43273939e-07F, -3.5233877e-06F,
                                     -4.39150654e-06F, 0.00021858087F,  -0.00125372503F,
                                     -0.00417768164F,  0.246640727F,    1.50140941F};
    constexpr std::array kTail = {-0.000200214257F, 0.000100950558F, 0.00134934322F, -0.00367342844F, 0.00573950773F,
                                  -0.0076224613F,   0.00943887047F,  1.00167406F,    2.83297682F};
    const Float below = 1.0F - x;
    const Float w = -logarithm(below * (1.0F + x));
    const Float central = polynomial(kCentral, w - 2.5F);
    const Float tail = polynomial(kTail, Math::root(w) - 3.0F);
    return Math::choose(w < 5.0F, central, tail) * x;
  }
};

}  // namespace shardwright
