// How an amax becomes a scale.
#pragma once

#include "prelude/prelude.h"

struct ScaleRule {
  float amax_epsilon;
  int pow2;

  // Maps `amax` to `format_max`. `cap` replaces a scale that overflows.
  TE_INLINE float scale(float amax, float format_max, float cap) const {
    amax = fmaxf(amax, amax_epsilon);
    if (amax == 0.0f || !is_finite(amax)) return 1.0f;
    float scale = format_max / amax;
    if (!is_finite(scale)) scale = cap;
    return pow2 ? __uint_as_float(__float_as_uint(scale) & kFloatInfinityBits) : scale;
  }
};
