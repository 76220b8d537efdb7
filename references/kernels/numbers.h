// Number formats, random bits and elementary functions in f64. These are the twins of `src/number/` and
// `src/fill/random.rs`, and give the same bits.
#pragma once
#include "prelude/prelude.h"

#ifdef TE_TARGET_EMU
extern "C" double tanh(double), erf(double), sin(double), cos(double), atan(double), pow(double, double);
extern "C" double expm1(double), log1p(double), log(double), floor(double), trunc(double), rint(double);
#endif

namespace judge {

#ifdef TE_TARGET_CUDA
TE_INLINE u64 bits_of(double x) { return __double_as_longlong(x); }
TE_INLINE double from_bits(u64 bits) { return __longlong_as_double(bits); }
TE_INLINE double size_of(double x) { return fabs(x); }
TE_INLINE double root(double x) { return sqrt(x); }
// A product that the compiler may not fuse with an addition.
TE_INLINE double times(double a, double b) { return __dmul_rn(a, b); }
#else
TE_INLINE u64 bits_of(double x) { return __builtin_bit_cast(u64, x); }
TE_INLINE double from_bits(u64 bits) { return __builtin_bit_cast(double, bits); }
TE_INLINE double size_of(double x) { return __builtin_fabs(x); }
TE_INLINE double root(double x) { return __builtin_sqrt(x); }
TE_INLINE double times(double a, double b) {
  double product = a * b;
#ifdef TE_TARGET_HIP
  asm("" : "+v"(product));
#endif
  return product;
}
#endif

constexpr u64 kSignBit = 1ull << 63;
constexpr double kLn2 = 0.6931471805599453, kLog2E = 1.4426950408889634, kPi = 3.141592653589793;
constexpr double kLargestF32 = 0x1.fffffep127;
// Adding this rounds to an integer, and leaves that integer in the low bits.
constexpr double kIntegerShifter = 0x1.8p52;

TE_INLINE double infinity() { return from_bits(0x7FFull << 52); }
TE_INLINE double not_a_number() { return from_bits(0xFFFull << 51); }
TE_INLINE double pow2(i64 exponent) { return from_bits(static_cast<u64>(1023 + exponent) << 52); }
TE_INLINE double square(double x) { return x * x; }
TE_INLINE double binade_of(double size) { return from_bits(bits_of(size) >> 52 << 52); }
TE_INLINE double with_sign(double size, double of) {
  return from_bits(bits_of(size) & ~kSignBit | bits_of(of) & kSignBit);
}
TE_INLINE bool is_finite(double x) { return size_of(x) < infinity(); }
TE_INLINE bool is_integer(double x) { return (x + kIntegerShifter) - kIntegerShifter == x; }

// If either is NaN, both give `b`.
template <class T>
TE_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TE_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

// Arguments are clamped to -700 and 700.
TE_INLINE double exponential(double x) {
  x = lesser(700.0, greater(-700.0, x));
  const double shifted = times(x, kLog2E) + kIntegerShifter, r = x - times(shifted - kIntegerShifter, kLn2);
  const double r2 = times(r, r), r4 = times(r2, r2);
  const double low = (1.0 + r) + times(r2, 1.0 / 2 + times(r, 1.0 / 6));
  const double middle = (1.0 / 24 + times(r, 1.0 / 120)) + times(r2, 1.0 / 720 + times(r, 1.0 / 5040));
  const double high = (1.0 / 40320 + times(r, 1.0 / 362880)) + times(r2, 1.0 / 3628800 + times(r, 1.0 / 39916800));
  return (low + times(r4, middle + times(r4, high))) * from_bits((bits_of(shifted) + 1023) << 52);
}

// For positive normal arguments.
TE_INLINE double logarithm(double x) {
  const u64 biased = bits_of(x * 1.4142135623730951) >> 52;
  const double near_one = x * from_bits((2046 - biased) << 52), s = (near_one - 1.0) / (near_one + 1.0);
  double series = 0.0;
  TE_UNROLL
  for (int odd = 15; odd > 0; odd -= 2) series = times(series, times(s, s)) + 1.0 / odd;
  return times(2.0 * s, series) + times(static_cast<int>(biased) - 1023, kLn2);
}

// The SplitMix64 sequence, entered at any index.
struct Random {
  u64 key;

  TE_INLINE u64 bits(u64 index) const {
    u64 z = key + index * 0x9E3779B97F4A7C15ull;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    return z ^ z >> 31;
  }
  TE_INLINE Random other() const { return {bits(~0ull)}; }
  TE_INLINE double between(u64 index, double low, double high) const {
    return low + times(from_bits(bits_of(1.0) | bits(index) >> 12) - 1.0, high - low);
  }
  TE_INLINE double sign(u64 index) const { return from_bits(bits_of(1.0) | bits(index) << 63); }
};

// A binary float format. Those of 8 bits or fewer saturate, and wider ones overflow to infinity.
struct Format {
  // What it spends its odd codes on, in the order of `Specials` in Rust.
  enum Specials : i64 { kIeee, kTopNan, kNegativeZeroNan, kExponentOnly, kNone };
  i64 bits, fraction_bits, least_exponent, specials;
  double max;

  TE_INLINE double epsilon() const { return pow2(-fraction_bits); }
  TE_INLINE double overflow() const { return bits <= 8 ? max : infinity(); }
  TE_INLINE double ulp(double x) const {
    return greater(binade_of(lesser(size_of(x), max)), pow2(least_exponent)) * epsilon();
  }

  TE_INLINE double round(double x) const {
    const double shifter = ulp(x) * 0x1p52, near = (size_of(x) + shifter) - shifter;
    const double held = near > max ? overflow() : near;
    return specials == kExponentOnly ? greater(pow2(least_exponent), held) : with_sign(held, x);
  }

  TE_INLINE u32 encode(double x) const {
    const double near = round(x), step = ulp(near), shifter = step * 0x1p52;
    const u64 sign_bit = 1ull << (bits - 1),
              significand = bits_of(lesser(size_of(near), max) + shifter) - bits_of(shifter);
    const u64 binade = (bits_of(step) - bits_of(ulp(0.0))) >> 52;
    const u64 magnitude = significand + (binade << fraction_bits) + (size_of(near) == infinity());
    if (specials == kExponentOnly) return x != x ? 0xFF : magnitude - 1;
    if (x != x) return specials == kNegativeZeroNan ? sign_bit : sign_bit - 1;
    if (specials == kNegativeZeroNan && magnitude == 0) return 0;
    return (bits_of(near) & kSignBit ? sign_bit : 0) | magnitude;
  }

  TE_INLINE double decode(u32 code) const {
    if (specials == kExponentOnly) return code == 0xFF ? not_a_number() : pow2(code + least_exponent);
    if (least_exponent == -126) return __uint_as_float(code << (32 - bits));
    const u32 sign_bit = 1u << (bits - 1), exponent = (code & sign_bit - 1) >> fraction_bits;
    const u32 one = 1u << fraction_bits, fraction = code & one - 1;
    double size =
        (exponent > 0 ? fraction + one : fraction) * pow2(greater(exponent, 1u) - 1 + least_exponent - fraction_bits);
    if (size > max) size = specials == kIeee && fraction == 0 ? infinity() : not_a_number();
    if (specials == kNegativeZeroNan && code == sign_bit) return not_a_number();
    return code & sign_bit ? -size : size;
  }

  // One element of a packed tensor.
  TE_INLINE double load(const void* tensor, i64 index) const {
    if (bits == 16) return decode(static_cast<const u16*>(tensor)[index]);
    if (bits == 32) return decode(static_cast<const u32*>(tensor)[index]);
    if (bits == 8) return decode(static_cast<const u8*>(tensor)[index]);
    return decode(static_cast<const u8*>(tensor)[index / 2] >> index % 2 * 4 & 15);
  }
};

}  // namespace judge
