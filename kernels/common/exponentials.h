// What every softmax needs to survive logits of -inf.
#pragma once

#include "common/approximate.h"

TE_INLINE float minus_infinity() { return -__uint_as_float(kFloatInfinityBits); }

// What to subtract from logits whose largest is `top`. Subtracting -inf from itself would give NaN.
TE_INLINE float shift_for(float top) { return top == minus_infinity() ? 0.0f : top; }

// Ignores NaN.
template <int N>
TE_INLINE float largest_of(float top, const float (&values)[N]) {
  TE_UNROLL
  for (int i = 0; i < N; ++i) top = fmaxf(top, values[i]);
  return top;
}

// The largest logit so far, and the sum of `exp(logit - top)`.
struct RunningSum {
  float top = minus_infinity();
  float sum = 0.0f;

  // The sum against a `larger` top.
  TE_INLINE float sum_under(float larger) const { return sum * quick_exp(top - shift_for(larger)); }

  template <int N>
  TE_INLINE void add(const float (&logits)[N]) {
    const float larger = largest_of(top, logits);
    float added = 0.0f;
    TE_UNROLL
    for (int i = 0; i < N; ++i) added += quick_exp(logits[i] - shift_for(larger));
    sum = sum_under(larger) + added;
    top = larger;
  }

  TE_INLINE void merge(RunningSum other) {
    const float larger = fmaxf(top, other.top);
    sum = sum_under(larger) + other.sum_under(larger);
    top = larger;
  }

  // Over a warp or a block, as for `group_reduce`.
  template <int kThreads>
  TE_INLINE RunningSum reduced() const {
    const float larger = group_reduce<Max, kThreads>(top);
    return {larger, group_reduce<Add, kThreads>(sum_under(larger))};
  }
};
