// Reductions over a warp or a block, in a fixed order. Every thread takes part and gets the result.
#pragma once

struct Add {
  static TE_INLINE float join(float a, float b) { return a + b; }
};

// Ignores NaN.
struct Max {
  static TE_INLINE float join(float a, float b) { return fmaxf(a, b); }
};

template <int N>
TE_INLINE float largest_magnitude(const float (&values)[N]) {
  float largest = 0.0f;
  TE_UNROLL
  for (int i = 0; i < N; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest;
}

// Over each aligned group of kLanes neighbouring lanes.
template <class Op, int kLanes = kWarp>
TE_INLINE float warp_reduce(float value) {
  TE_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = Op::join(value, shuffle_xor(value, mask));
  return value;
}

// Over a warp if kThreads is kWarp, and otherwise over the block, which has kThreads threads.
template <class Op, int kThreads>
TE_INLINE float group_reduce(float value) {
  value = warp_reduce<Op>(value);
  if constexpr (kThreads > kWarp) {
    __shared__ float by_warp[kThreads / kWarp];
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = by_warp[0];
    TE_UNROLL
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = Op::join(value, by_warp[warp]);
    // The next reduction writes the same array.
    __syncthreads();
  }
  return value;
}

// Raises `*amax` to the block's largest `value`. Non-negative floats order like their bits.
template <int kThreads>
TE_INLINE void update_amax(float* amax, float value) {
  value = group_reduce<Max, kThreads>(value);
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<u32*>(amax), __float_as_uint(value));
}
