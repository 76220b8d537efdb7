// Reductions over a warp or a block, in a fixed order. Every thread takes part and gets the result.
#pragma once

// Two values that are reduced together, for the barriers of one.
struct Both {
  float first, second;
};

TE_INLINE Both shuffle_xor(Both value, int mask TE_CALLER) {
  return {shuffle_xor(value.first, mask TE_FOR_CALLER), shuffle_xor(value.second, mask TE_FOR_CALLER)};
}

struct Add {
  static TE_INLINE Both join(Both a, Both b) { return {a.first + b.first, a.second + b.second}; }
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

// Over each aligned group of kLanes neighbouring lanes, or of `lanes` if that is fewer.
template <class Op, int kLanes = kWarp, class T>
TE_INLINE T warp_reduce(T value, int lanes = kLanes) {
  TE_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    if (mask < lanes) value = Op::join(value, shuffle_xor(value, mask));
  }
  return value;
}

// Over a warp if kThreads is kWarp. Otherwise the block has kThreads threads, and this is over each aligned group of
// `lanes` of them, which is a power of two unless it is all.
template <class Op, int kThreads, class T>
TE_INLINE T group_reduce(T value, int lanes = kThreads) {
  value = warp_reduce<Op>(value, lanes);
  if constexpr (kThreads > kWarp) {
    if (lanes <= kWarp) return value;
    __shared__ T by_warp[kThreads / kWarp];
    const int first = lanes < kThreads ? (threadIdx.x & -lanes) / kWarp : 0;
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = by_warp[first];
    TE_UNROLL
    for (int warp = 1; warp < kThreads / kWarp; ++warp) {
      if (warp * kWarp < lanes) value = Op::join(value, by_warp[first + warp]);
    }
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
