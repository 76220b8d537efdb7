// How a matrix core adds, bit for bit, for `emu`. It is used in place of exact sums under `mode: bit_accurate`.
//
// The host then defines TE_BIT_ACCURATE, and TE_CORE_F16, TE_CORE_BF16, TE_CORE_TF32 and TE_CORE_FP8 from the arch's
// file.
#pragma once

enum CoreRounding { kTruncate, kDown, kNearest };

// An entry of `matrix_cores`. One with no products stands for a core that the file does not describe.
struct Core {
  int products, fraction_bits;
  CoreRounding rounding;
  bool flushes;
};

template <class T>
constexpr Core kCoreOf =
#ifdef TE_BIT_ACCURATE
    kSame<T, f16>    ? Core{TE_CORE_F16}
    : kSame<T, bf16> ? Core{TE_CORE_BF16}
    : kSame<T, tf32> ? Core{TE_CORE_TF32}
    : sizeof(T) == 1 ? Core{TE_CORE_FP8}
                     :
#endif
                     Core{};

template <class T>
constexpr bool kIsBitAccurate = kCoreOf<T>.products > 0;

// The exponent of the least normal number. A core takes a subnormal one to have that exponent too.
template <class T>
constexpr int least_exponent() {
  if constexpr (sizeof(T) == 1) {
    return 1 - T::kBias;
  } else {
    return kSame<T, f16> ? -14 : -126;
  }
}

// Adds `depth` products to c, in steps. A step aligns its products and the sum so far to the largest exponent among
// them, drops the bits that no longer fit, and adds the rest exactly. A product's exponent is the sum of its factors'.
template <class A, class B>
float core_sum(const float* a, const float* b, int depth, float c, Core core = kCoreOf<A>) {
  constexpr int kNoExponent = -1000;
  const auto taken = [&](float x, int least) { return core.flushes && x && __builtin_ilogbf(x) < least ? 0 : x; };
  const auto exponent = [](float x, int least) {
    return !x ? kNoExponent : __builtin_ilogbf(x) < least ? least : __builtin_ilogbf(x);
  };
  for (int first = 0; first < depth; first += core.products) {
    double terms[65] = {taken(c, least_exponent<f32>())}, plain = terms[0];
    int count = 1, top = exponent(terms[0], least_exponent<f32>());
    for (int k = first; k < depth && k < first + core.products; ++k) {
      const float x = taken(a[k], least_exponent<A>()), y = taken(b[k], least_exponent<B>());
      plain += terms[count++] = double{x} * y;
      if (!is_finite(x) || !is_finite(y)) continue;
      const int own = exponent(x, least_exponent<A>()) + exponent(y, least_exponent<B>());
      if (own > top) top = own;
    }
    if (!__builtin_isfinite(plain) || top < kNoExponent / 2) {
      c = plain;
      continue;
    }

    const int unit = top - core.fraction_bits;
    i64 sum = 0;
    for (int i = 0; i < count; ++i) {
      const double units = __builtin_ldexp(terms[i], -unit);
      sum += static_cast<i64>(core.rounding == kDown      ? __builtin_floor(units)
                              : core.rounding == kNearest ? __builtin_rint(units)
                                                          : units);
    }
    // A core that truncates its terms also truncates their sum, to no more bits than it aligns with.
    if (core.rounding == kTruncate && sum) {
      const int kept = 1 + (core.fraction_bits < 23 ? core.fraction_bits : 23);
      const int excess = 64 - __builtin_clzll(sum < 0 ? -sum : sum) - kept;
      if (excess > 0) sum -= sum % (i64{1} << excess);
    }
    c = taken(__builtin_ldexp(static_cast<double>(sum), unit), least_exponent<f32>());
  }
  return c;
}

// The same for `mma.sync`. With the feature `fp8_as_f16`, it gives FP8 to the f16 core, as two interleaved halves, and
// adds c afterwards in ordinary f32.
template <class A, class B>
float mma_sync_sum(const float* a, const float* b, int depth, float c) {
#ifdef TE_HAS_FP8_AS_F16
  if constexpr (sizeof(A) == 1 && kIsBitAccurate<f16>) {
    float halves[2][32];
    for (int k = 0; k < 32; ++k) {
      const int place = k % 4 / 2 * 16 + k / 4 * 2 + k % 2;
      halves[0][place] = a[k], halves[1][place] = b[k];
    }
    return c + core_sum<f16, f16>(halves[0], halves[1], 32, 0);
  }
#endif
  return core_sum<A, B>(a, b, depth, c);
}
