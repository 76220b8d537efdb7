// One element of a formula's step: its ball and the samples of its error, as in `src/formula/samples.rs`. The random
// numbers are the CPU's, so both arrive at the same bound.
//
// The host defines TE_SAMPLES as 32, or as 0 where balls are enough.
#pragma once
#include "judge/ball.h"

namespace judge {

constexpr int kSamples = TE_SAMPLES;
constexpr double kReach = 9.0;

#define TE_EACH_SAMPLE(k) \
  TE_UNROLL               \
  for (int k = 0; k < kSamples; ++k)

struct Element {
  Ball ball;
  float samples[kSamples > 0 ? kSamples : 1];

  TE_INLINE double rms() const {
    const float per_scale = 1.0f / static_cast<float>(lesser(greater(ball.radius, kTiny), 1.0 / kTiny));
    float squares = 0.0f;
    TE_EACH_SAMPLE(k) squares += samples[k] * per_scale * (samples[k] * per_scale);
    return sqrtf(squares / 32.0f) / per_scale;
  }

  // The ball, narrowed to what the samples allow.
  TE_INLINE Ball narrowed() const {
    if (kSamples == 0 || !ball.is_defined()) return ball;
    return {ball.value, lesser(kReach * rms() + kTiny, ball.radius)};
  }

  // The samples of an exact element may be an infinite slope times zero.
  TE_INLINE void forget_samples_if_exact() { TE_EACH_SAMPLE(k) samples[k] = ball.radius == 0.0 ? 0.0f : samples[k]; }
};

TE_INLINE Element unsampled(Ball ball) { return {ball, {}}; }

// Adding this rounds an f32 below 2^22 to a whole number.
TE_INLINE float nearest_whole(float x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

// The random numbers of one step.
struct Noise {
  static constexpr int kFirstOnGrid = 16;
  Random random;
  float common[32], shifts[32 - kFirstOnGrid], scales[32 - kFirstOnGrid];

  TE_INLINE u32 bits(u64 place) const { return random.bits(place) >> 32; }

  static TE_INLINE float scattered(u32 bits, int k, float rms) {
    return __uint_as_float(__float_as_uint(rms) ^ (bits << k & 1u << 31));
  }

  // Adds the errors of an f32 operation that is off by at most `own`.
  TE_INLINE void add_arithmetic(Element& element, u64 place, double own) const {
    const float size = with_sign(own > 0.0 ? greater(0.5 * own, 2.0 * kTiny) : 0.0, element.ball.value);
    const u32 signs = bits(place);
    TE_EACH_SAMPLE(k) element.samples[k] += scattered(signs, k, size) + size * (0.35f / 0.5f) * common[k];
  }

  // Adds the errors of rounding a value that is `steps` steps of its format large.
  TE_INLINE void add_rounding(Element& element, u64 place, float rms, float steps) const {
    const u32 signs = bits(place);
    TE_EACH_SAMPLE(k) {
      const int turn = greater(k - kFirstOnGrid, 0);
      const float on_grid = static_cast<float>(times(steps, scales[turn])) + shifts[turn];
      element.samples[k] +=
          k < kFirstOnGrid ? scattered(signs, k, rms) : (nearest_whole(on_grid) - on_grid) * (rms * 3.4641016f);
    }
  }
};

// The numbers that a generated reader takes at run time, so that it is compiled once for all shapes.
// The host's side of this is `WORDS` in `src/device/survey.rs`.
struct Words {
  u64 of[80];
};

// All elements of a step. Sample k of every element lies in the kth of 32 planes, if the step keeps samples.
struct Kept {
  double *values, *radii;
  float* samples;
  i64 len;

  TE_INLINE Element with_samples(i64 place) const {
    Element element = unsampled({values[place], radii[place]});
    TE_EACH_SAMPLE(k) element.samples[k] = samples[k * len + place];
    return element;
  }

  // For a step whose whole radius is the error of its own arithmetic.
  TE_INLINE Element with_own_errors(i64 place, const Noise& noise) const {
    Element element = unsampled({values[place], radii[place]});
    noise.add_arithmetic(element, place, element.ball.radius);
    return element;
  }

  TE_INLINE void set(i64 place, const Element& element) const {
    values[place] = element.ball.value;
    radii[place] = samples ? element.narrowed().radius : element.ball.radius;
    if (samples) TE_EACH_SAMPLE(k) samples[k * len + place] = element.samples[k];
  }
};

}  // namespace judge
