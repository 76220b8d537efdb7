// Activation functions and their derivatives. No finite input gives a NaN.
#pragma once

#include "common/approximate.h"

enum class Act : int { kGelu, kQuickGelu, kSilu, kRelu, kSquaredRelu, kErfGelu, kSigmoid, kClampedSilu };

// Twice the root of 2 / pi.
constexpr float kGeluSlope = 1.5957691216f;
constexpr float kGeluCubic = 0.044715f;
constexpr float kQuickGeluSlope = 1.702f;

TE_INLINE float sigmoid(float x) { return quick_reciprocal(1.0f + quick_exp(-x)); }

// Keeps NaN, unlike fminf and fmaxf.
TE_INLINE float clamp_to(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
TE_INLINE float gelu_gate(float x) { return sigmoid(x * (kGeluSlope + kGeluSlope * kGeluCubic * (x * x))); }

TE_INLINE float gelu(float x) { return x * gelu_gate(x); }

TE_INLINE float gelu_slope(float x) {
  // The slope is 0 or 1 out there, where the polynomial could overflow and meet a zero.
  x = clamp_to(x, 20.0f);
  const float s = gelu_gate(x);
  return s + x * (kGeluSlope + 3.0f * kGeluSlope * kGeluCubic * (x * x)) * s * (1.0f - s);
}

TE_INLINE float silu_slope(float x) {
  x = clamp_to(x, 200.0f);
  const float s = sigmoid(x);
  return s + x * s * (1.0f - s);
}

TE_INLINE float normal_distribution(float x) { return 0.5f * (1.0f + erff(x * 0.70710678119f)); }

TE_INLINE float erf_gelu_slope(float x) {
  x = clamp_to(x, 20.0f);
  return normal_distribution(x) + x * 0.3989422804f * expf(-0.5f * x * x);
}

// The constants of clamped SwiGLU.
struct Clamp {
  float limit, alpha, offset;

  TE_INLINE float activated(float a) const {
    a = fminf(a, limit);
    return a * sigmoid(alpha * a);
  }
  TE_INLINE float slope(float a) const { return a > limit ? 0.0f : silu_slope(alpha * a); }
  TE_INLINE float linear(float b) const { return clamp_to(b, limit) + offset; }
};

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
TE_INLINE void activate(Act act, float (&values)[N], Clamp clamp = {}) {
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
    case Act::kErfGelu:
      return transform(values, [](float x) { return x * normal_distribution(x); });
    case Act::kSigmoid:
      return transform(values, [](float x) { return sigmoid(x); });
    case Act::kClampedSilu:
      return transform(values, [clamp](float x) { return clamp.activated(x); });
  }
}

template <int N>
TE_INLINE void differentiate(Act act, float (&values)[N], Clamp clamp = {}) {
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
    case Act::kErfGelu:
      return transform(values, [](float x) { return erf_gelu_slope(x); });
    case Act::kSigmoid:
      return transform(values, [](float x) { return sigmoid(x) * sigmoid(-x); });
    case Act::kClampedSilu:
      return transform(values, [clamp](float x) { return clamp.slope(x); });
  }
}
