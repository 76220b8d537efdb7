// Elementary functions of a ball: the twins of `src/budget/functions.rs`, which gives the reason for each figure.
// `direction` has the sign of the function's slope.
#pragma once
#include "judge/ball.h"

namespace judge {

constexpr double kLibraryUlps = 2.5, kFastTanhError = 0x1p-11, kFlat = 300.0;

// A power of two that is at least exp(x).
TE_INLINE double above_exp(double x) {
  return from_bits((bits_of(times(lesser(x, 600.0), kLog2E) + kIntegerShifter) + 1024) << 52);
}

struct Rising {
  static TE_INLINE double direction(double) { return 1.0; }
};

struct Exp : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double reach = x.radius + 2.0 * kRoundoff * 1.2 * x.size();
    const double value = x.value < -kFlat ? 0.0 : exponential(x.value);
    const double radius = reach <= 1.0 ? value * reach * (1.0 + reach) : above_exp(x.value + reach);
    return Ball{value, x.value + reach > -kFlat ? radius : 0.0}.within_ulps(2.0).undefined_if(!x.is_defined());
  }
};

struct Sqrt : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double value = x.value < 0.0 && x.may_cross(0.0) ? 0.0 : root(x.value);
    const double first = lesser(x.radius / value, root(x.radius));
    return x.giving(value, lesser(x.radius / (value + greater(value - first, 0.0)), first)).within_ulps(kLibraryUlps);
  }
};

struct Rsqrt {
  static TE_INLINE double direction(double) { return -1.0; }
  static TE_INLINE Ball of(Ball x) {
    const double value = 1.0 / root(x.value);
    const double inherited = is_finite(x.value) ? value * x.radius / (2.0 * (x.value - x.radius)) : 0.0;
    return x.giving(value, inherited).within_ulps(kLibraryUlps).undefined_if(x.may_cross(0.0));
  }
};

template <bool kFastMath>
struct Sigmoid : Rising {
  static TE_INLINE Ball of(Ball x) {
    if (!x.is_defined()) return undefined();
    if (size_of(x.value) - x.radius > kFlat) x = exact(with_sign(kFlat, x.value));
    const double decay = exponential(-size_of(x.value)), large = 1.0 / (1.0 + decay), small = decay * large;
    const double value = x.value < 0.0 ? small : large, r = x.radius;
    const double inherited = r <= 1.0 ? large * small * (r * (1.0 + r)) : lesser(above_exp(r - size_of(x.value)), 1.0);
    const double by_exp = exact(value).within_ulps(5.0 + 1.2 * greater(-x.value, 0.0)).radius;
    const double by_tanh = lesser(large - small, 1.0) * (kFastMath ? kFastTanhError : 0.0) / 2.0 + kRoundoff * value;
    const bool saturated = (kFastMath && small < 0x1p-30) || x.value >= kFlat;
    return {value, inherited + (saturated ? small * (1.0 + kFastTanhError) : greater(by_tanh, by_exp))};
  }
};

// The others call the target's math library, which a bare clang for HIP lacks.
#if !defined(TE_TARGET_HIP) || defined(__HIPCC_RTC__)
#define TE_HAS_MATH_LIBRARY

struct Expm1 : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double inherited = exponential(x.value + x.radius) * -expm1(-x.radius);
    return x.giving(expm1(x.value), inherited).within_ulps(kLibraryUlps + 1.2 * lesser(greater(x.value, 0.0), kFlat));
  }
};

struct Log : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double inherited = x.radius / (x.value - x.radius);
    return x.giving(log(x.value), inherited + 0x1p-21).within_ulps(3.0).undefined_if(x.may_cross(0.0));
  }
};

struct Log1p : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double inherited = x.radius / (1.0 + x.value - x.radius);
    return x.giving(log1p(x.value), inherited).within_ulps(3.0).undefined_if(x.may_cross(-1.0));
  }
};

TE_INLINE Ball wave(Ball x, double value, double slope) {
  return x.giving(value, lesser(x.radius * (size_of(slope) + x.radius / 2.0), 2.0)).within_ulps(kLibraryUlps);
}

struct Sin {
  static TE_INLINE double direction(double x) { return cos(x); }
  static TE_INLINE Ball of(Ball x) { return wave(x, sin(x.value), cos(x.value)); }
};

struct Cos {
  static TE_INLINE double direction(double x) { return -sin(x); }
  static TE_INLINE Ball of(Ball x) { return wave(x, cos(x.value), sin(x.value)); }
};

struct Atan : Rising {
  static TE_INLINE Ball of(Ball x) {
    return x.giving(atan(x.value), lesser(x.radius / (1.0 + square(x.least_size())), kPi)).within_ulps(kLibraryUlps);
  }
};

template <bool kFastMath>
struct Tanh : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double decay = exponential(-2.0 * x.least_size());
    const double inherited = lesser(x.radius * 4.0 * decay / square(1.0 + decay), 2.0);
    return x.giving(tanh(x.value), inherited)
        .within_ulps(kFastMath ? kFastTanhError / (2.0 * kRoundoff) : kLibraryUlps);
  }
};

struct Erf : Rising {
  static TE_INLINE Ball of(Ball x) {
    const double inherited = lesser(x.radius * 1.1283791670955126 * exponential(-square(x.least_size())), 2.0);
    return x.giving(erf(x.value), inherited + 6e-7).within_ulps(kLibraryUlps);
  }
};

struct Pow {
  static TE_INLINE double direction_by_exponent(double base, double value) { return value * log(size_of(base)); }
  static TE_INLINE Ball of(Ball x, Ball y) {
    const double value = pow(x.value, y.value), log_size = size_of(log(size_of(value)));
    double inherited = x.may_cross(0.0) ? size_of(value) : 0.0;
    TE_ROLLED
    for (int corner = 0; corner < 4; ++corner) {
      const double base = x.value + (corner & 1 ? x.radius : -x.radius);
      inherited = greater(size_of(pow(base, y.value + (corner & 2 ? y.radius : -y.radius)) - value), inherited);
    }
    const Ball result = x.giving(value, inherited).within_ulps(4.0 + 2.0 * (is_finite(log_size) ? log_size : 0.0));
    return result.undefined_if((x.may_cross(0.0) && y.value < 0.0) || !y.is_defined());
  }
};

#endif

}  // namespace judge
