// Elementary functions, for a compiler that has no device library. Each works in f64 and rounds once, which puts it
// within 0.51 ULP. The builtins would not do: `sinf` becomes one approximate instruction, and `tanhf` does not link.
#pragma once

namespace elementary {

constexpr double kLn2 = 0.6931471805599453, kLog2E = 1.4426950408889634, kPi = 3.141592653589793;

// 1 + x / d(1) * (1 + x / d(2) * (...)), where d(n) is the product of the n-th kStride numbers from kFirst on.
template <int kTerms, int kFirst, int kStride>
TE_INLINE double taylor(double x) {
  if constexpr (kTerms == 0) {
    return 1.0;
  } else {
    constexpr double kFactor = 1.0 / (kStride == 1 ? kFirst : kFirst * (kFirst + 1));
    return 1.0 + x * kFactor * taylor<kTerms - 1, kFirst + kStride, kStride>(x);
  }
}

// Right to 1e-12 wherever the result is within reach of an f32.
TE_INLINE double wide_exp2(double x) {
  if (x != x) return x;
  x = x > 200.0 ? 200.0 : x < -200.0 ? -200.0 : x;
  const int whole = static_cast<int>(x + 256.5) - 256;
  return taylor<10, 1, 1>((x - whole) * kLn2) * __builtin_bit_cast(double, static_cast<u64>(whole + 1023) << 52);
}

TE_INLINE double wide_log2(double x) {
  if (!(x > 0.0 && x < __builtin_inf())) return x == 0.0 ? -__builtin_inf() : x < 0.0 ? __builtin_nan("") : x;
  // The exponent that leaves a factor between the roots of a half and of two.
  const i64 bits = __builtin_bit_cast(i64, x), exponent = (bits - 0x3fe6a09e667f3bcd) >> 52;
  const double factor = __builtin_bit_cast(double, bits - exponent * (1ll << 52));
  const double s = (factor - 1.0) / (factor + 1.0), q = s * s;
  const double atanh = s + s * q * (1. / 3 + q * (1. / 5 + q * (1. / 7 + q * (1. / 9 + q * (1. / 11 + q / 13)))));
  return static_cast<int>(exponent) + 2.0 * kLog2E * atanh;
}

// The fraction of x / (2 pi), in 64 bits, for x from 1/2 on. x is a 24-bit integer times a power of two, which picks
// the bits of 1 / (2 pi) that matter: earlier ones give whole turns.
TE_INLINE u64 turns(float x) {
  constexpr u64 kFirst = 0x28be60db9391054a, kSecond = 0x7f09d5f47d4d3770, kThird = 0x36d8a5664f10e410,
                kFourth = 0x7f9458eaf7aef158;
  const u32 bits = __builtin_bit_cast(u32, x);
  const u64 integer = (bits & 0x7fffff) | 0x800000;
  const int start = (bits >> 23) - 150 + 64, word = start / 64, shift = start % 64;
  const u64 a = word == 0 ? 0 : word == 1 ? kFirst : kSecond, b = word == 0 ? kFirst : word == 1 ? kSecond : kThird;
  const u64 c = word == 0 ? kSecond : word == 1 ? kThird : kFourth;
  const u64 high = a << shift | b >> 1 >> (63 - shift), low = b << shift | c >> 1 >> (63 - shift);
  return integer * high + (integer * (low >> 32) >> 32);
}

// The sine of |x| plus a number of quarter turns.
TE_INLINE float shifted_sine(float x, u32 quarters) {
  x = __builtin_fabsf(x);
  if (!(x < __builtin_inff())) return __builtin_nanf("");
  double rest = x;
  if (x >= 0.5f) {
    const u64 fraction = turns(x);
    quarters += (fraction + (1ull << 61)) >> 62;
    rest = static_cast<i64>(fraction << 2) * (0x1p-65 * kPi);
  }
  const double value = quarters & 1 ? taylor<6, 1, 2>(-rest * rest) : rest * taylor<6, 2, 2>(-rest * rest);
  return quarters & 2 ? -value : value;
}

TE_INLINE float exp2f(float x) { return wide_exp2(x); }
TE_INLINE float expf(float x) { return wide_exp2(x * kLog2E); }
TE_INLINE float log2f(float x) { return wide_log2(x); }
TE_INLINE float logf(float x) { return wide_log2(x) * kLn2; }
// Near zero, the sum in f64 would lose digits of x.
TE_INLINE float log1pf(float x) { return __builtin_fabsf(x) < 0x1p-20f ? x - 0.5 * x * x : wide_log2(1.0 + x) * kLn2; }
TE_INLINE float cosf(float x) { return shifted_sine(x, 1); }
TE_INLINE float sinf(float x) { return shifted_sine(x, __builtin_bit_cast(u32, x) >> 31 << 1); }

TE_INLINE float tanhf(float x) {
  if (__builtin_fabsf(x) < 0x1p-13f) return x;
  const double growth = wide_exp2(x * (2.0 * kLog2E));
  return (growth - 1.0) / (growth + 1.0);
}

// By the series whose terms all have the sign of x.
TE_INLINE float erff(float x) {
  if (!(__builtin_fabsf(x) < 4.0f)) return x != x ? x : x < 0.0f ? -1.0f : 1.0f;
  const double square = static_cast<double>(x) * x;
  double term = 1.0, sum = 1.0;
  for (int odd = 3; term > 1e-12 * sum; odd += 2) sum += term *= 2.0 * square / odd;
  return 1.1283791670955126 * x * sum * wide_exp2(-square * kLog2E);
}

}  // namespace elementary
