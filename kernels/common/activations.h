// Activation functions and their derivatives. No finite input gives a NaN.
#pragma once

#include "prelude/prelude.h"

enum class Act : int { kGelu, kQuickGelu, kSilu, kRelu, kSquaredRelu };

constexpr float kSqrt2OverPi = 0.7978845608f;
constexpr float kGeluCubic = 0.044715f;
constexpr float kQuickGeluSlope = 1.702f;

TE_INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// Keeps NaN, unlike fminf and fmaxf.
TE_INLINE float clamp_to(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }

TE_INLINE float gelu_tanh(float x) { return tanhf(kSqrt2OverPi * x * (1.0f + kGeluCubic * x * x)); }

TE_INLINE float gelu(float x) { return x * (0.5f + 0.5f * gelu_tanh(x)); }

TE_INLINE float gelu_slope(float x) {
  // The slope is 0 or 1 out there, where the polynomial could overflow and meet a zero.
  x = clamp_to(x, 20.0f);
  const float t = gelu_tanh(x);
  return 0.5f * (1.0f + t) + 0.5f * x * (1.0f - t * t) * kSqrt2OverPi * (1.0f + 3.0f * kGeluCubic * x * x);
}

TE_INLINE float silu_slope(float x) {
  x = clamp_to(x, 200.0f);
  const float s = sigmoid(x);
  return s + x * s * (1.0f - s);
}

template <int N, class F>
TE_INLINE void transform(float (&values)[N], F function) {
  TE_UNROLL
  for (int i = 0; i < N; ++i) values[i] = function(values[i]);
}

template <int N>
TE_INLINE void multiply(float (&values)[N], const float (&factors)[N]) {
  TE_UNROLL
  for (int i = 0; i < N; ++i) values[i] *= factors[i];
}

// The switch is uniform and outside the loop over a run, so it costs next to nothing.
template <int N>
TE_INLINE void activate(Act act, float (&values)[N]) {
  switch (act) {
    case Act::kGelu:
      return transform(values, [](float x) { return gelu(x); });
    case Act::kQuickGelu:
      return transform(values, [](float x) { return x * sigmoid(kQuickGeluSlope * x); });
    case Act::kSilu:
      return transform(values, [](float x) { return x * sigmoid(x); });
    case Act::kRelu:
      return transform(values, [](float x) { return x > 0.0f ? x : 0.0f; });
    case Act::kSquaredRelu:
      return transform(values, [](float x) { return x > 0.0f ? x * x : 0.0f; });
  }
}

template <int N>
TE_INLINE void differentiate(Act act, float (&values)[N]) {
  switch (act) {
    case Act::kGelu:
      return transform(values, [](float x) { return gelu_slope(x); });
    case Act::kQuickGelu:
      return transform(values, [](float x) { return silu_slope(kQuickGeluSlope * x); });
    case Act::kSilu:
      return transform(values, [](float x) { return silu_slope(x); });
    case Act::kRelu:
      return transform(values, [](float x) { return x > 0.0f ? 1.0f : 0.0f; });
    case Act::kSquaredRelu:
      return transform(values, [](float x) { return x > 0.0f ? 2.0f * x : 0.0f; });
  }
}
