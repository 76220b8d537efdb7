// The fills of `src/fill/`, with the same bits.
#pragma once
#include "judge/numbers.h"

namespace judge {

// The recipe of a tensor's values.
struct Draw {
  // In the order of `Fill` in Rust.
  enum Fill : i64 {
    kNormal,
    kUniform,
    kOffset,
    kOutliers,
    kWide,
    kPositive,
    kNegative,
    kEqual,
    kIntegers,
    kSpike,
    kSpecial,
    kBits,
    kTiny,
    kZeros,
    kFarNegative,
    kMinusInf,
    kRising,
    kNanRows,
    kPoisoned
  };
  i64 fill;
  Random random;
  u64 cols;
  // The binades that `wide` spans, and the factor of `tiny`.
  double least_binade, most_binade, tiny;
  Format format;

  TE_INLINE double normal(u64 i) const {
    constexpr double kA = 0.147;
    const double u = random.between(i, 0.0, 1.0), log = logarithm(1.0 - times(u, u));
    const double t = 2.0 / (kPi * kA) + log / 2.0;
    return random.sign(i) * root(2.0 * size_of(root(times(t, t) - times(log, 1.0 / kA)) - t));
  }

  static TE_INLINE double by_turns(u64 row, double first, double second, double third) {
    return row % 3 == 0 ? first : row % 3 == 1 ? second : third;
  }

  TE_INLINE double special(double ordinary, u64 row, u64 col) const {
    const bool chosen = random.other().bits(row) % cols == col;
    const double least = format.ulp(0.0);
    switch (row % 16) {
      case 1:
        return col + 1 == cols ? not_a_number() : ordinary;
      case 3:
        return 0.0;
      case 5:
        return col % 5 < 3 ? by_turns(col % 5, -0.0, least, ordinary) : col % 5 == 3 ? -least : 0.0;
      case 7:
        return chosen ? not_a_number() : ordinary;
      case 9:
        return chosen ? infinity() : ordinary;
      case 11:
        return chosen ? -infinity() : ordinary;
      case 13:
        return chosen ? with_sign(format.max, ordinary) : ordinary;
      case 15:
        return times(ordinary, 30.0);
      default:
        return ordinary;
    }
  }

  // Where `minus_inf` keeps a finite value.
  TE_INLINE bool is_kept(u64 row, u64 col) const {
    switch (row % 5) {
      case 0:
        return col == cols / 2;
      case 1:
        return col >= cols * 3 / 4;
      case 2:
        return col == 0 || (random.other().bits(row * cols + col) & 1) == 0;
      case 3:
        return col + 1 == cols;
      default:
        return col <= cols / 3;
    }
  }

  TE_INLINE double value(u64 i) const {
    switch (fill) {
      case kUniform:
        return random.between(i, -2.0, 1.0);
      case kWide:
        return random.sign(i) * exponential(times(kLn2, random.between(i, least_binade, most_binade)));
      case kPositive:
        return random.between(i, 0.1, 2.0);
      case kNegative:
        return -random.between(i, 0.1, 2.0);
      case kEqual:
        return random.between(0, 0.1, 2.0);
      case kIntegers:
        return random.sign(i) * (random.bits(i) & 2 ? 2.0 : 1.0);
      case kZeros:
        return 0.0;
    }
    const double drawn = normal(i);
    if (fill == kNormal || fill == kPoisoned) return drawn;
    const u64 row = i / cols, col = i % cols;
    switch (fill) {
      case kOffset:
        return 100.0 + times(drawn, format.bits == 32 ? by_turns(row, 1.0, 0.1, 0.01) : 1.0);
      case kOutliers:
        return times(drawn, random.other().between(i, 0.0, 500.0) < 1.0 ? 20.0 : 1.0);
      case kSpike:
        return col == cols - 1 - row * 9 % cols ? random.sign(i) * random.between(i, 50.0, 100.0) : drawn / 8.0;
      case kSpecial:
        return special(drawn, row, col);
      case kTiny:
        return times(drawn, tiny);
      case kFarNegative:
        return by_turns(row, -200.0, -2e4, -6e4) + 2.0 * drawn;
      case kMinusInf:
        return is_kept(row, col) ? drawn : -infinity();
      case kRising:
        return by_turns(row, 8.0, 40.0, 200.0) * col / cols + drawn / 4.0;
      default:
        return row % 3 == 1 ? not_a_number() : drawn;
    }
  }

  // The bytes that [`unit`] gives at a time: one element, or two that have 4 bits.
  TE_INLINE int unit_bytes() const { return greater<int>(format.bits / 8, 1); }

  TE_INLINE u32 unit(u64 index) const {
    const int count = format.bits == 4 ? 2 : 1;
    u32 codes = 0;
    TE_ROLLED
    for (int i = 0; i < count; ++i) codes |= format.encode(value(count * index + i)) << 4 * i;
    return codes;
  }
};

TE_INLINE void store_unit(u8* place, int bytes, u32 code) {
  if (bytes == 4) *reinterpret_cast<u32*>(place) = code;
  if (bytes == 2) *reinterpret_cast<u16*>(place) = code;
  if (bytes == 1) *place = code;
}

}  // namespace judge
