// What is peculiar to NVFP4: two levels of scales, the random Hadamard transform and stochastic rounding.
#pragma once

#include "common/random.h"
#include "common/scales.h"

// Sets a block's stored scale, and returns the one to apply.
template <class Blocks>
TE_INLINE float nvfp4_scale(float block_amax, float tensor_amax, typename Blocks::Scale& stored) {
  const float global = ScaleRule{}.scale(tensor_amax, Blocks::range(), kFloatMax);
  stored = Blocks::Scale::from(block_amax * (global * (1.0f / e2m1::kMax)));
  return fminf(1.0f / (stored.to_float() * (1.0f / global)), kFloatMax);
}

// Transforms each line's 16 values, of which this thread has 8 and lane `lane ^ kPartner` the others.
template <int kPartner>
TE_INLINE void hadamard_transform(float (&lines)[kRun][kRun]) {
  constexpr u32 kNegated = 0xd7e8;
  const bool second = threadIdx.x & kPartner;
  TE_UNROLL
  for (int line = 0; line < kRun; ++line) {
    float(&values)[kRun] = lines[line];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = kNegated >> (second * kRun + i) & 1 ? -values[i] : values[i];
    TE_UNROLL
    for (int gap = 1; gap < kRun; gap *= 2) {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (i & gap) continue;
        const float low = values[i], high = values[i + gap];
        values[i] = low + high;
        values[i + gap] = low - high;
      }
    }
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float other = shuffle_xor(values[i], kPartner);
      values[i] = bf16::from(0.25f * (second ? other - values[i] : values[i] + other)).to_float();
    }
  }
}

// Moves each value onto the E2M1 grid, up with a probability that keeps its mean. `state` is a seed and
// an offset, and `counter` must differ from run to run.
TE_INLINE void round_stochastically(float (&values)[kRun], const u64* state, u64 counter) {
  const u64 random = random_bits(state, counter);
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) {
    const float size = fabsf(values[i]), step = size < 2.0f ? 0.5f : size < 4.0f ? 1.0f : 2.0f;
    const float below = floorf(size / step) * step, chance = (size - below) / step;
    const float rounded = ((random >> 8 * i & 255) + 0.5f) / 256.0f < chance ? below + step : below;
    values[i] = values[i] < 0.0f ? -rounded : rounded;
  }
}
