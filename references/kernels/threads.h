// How the judge's kernels divide their work among threads, and add up what the threads of a block found.
#pragma once
#include "judge/numbers.h"

namespace judge {

// The host's side of this is `THREADS` in `src/device/session.rs`.
constexpr int kThreads = 128;

// A kernel whose threads take its items in turn, however many blocks there are.
struct Strided {
  static constexpr Geometry geometry{kThreads};

  static TE_INLINE i64 first() { return static_cast<i64>(blockIdx.x) * kThreads + threadIdx.x; }
  static TE_INLINE i64 stride() { return static_cast<i64>(gridDim.x) * kThreads; }
};

struct Plus {
  template <class T>
  static TE_INLINE T join(T a, T b) {
    return a + b;
  }
};

struct Larger {
  static TE_INLINE double join(double a, double b) { return greater(a, b); }
};

// Replaces each of a thread's numbers by its sum or maximum over the block, taken in a fixed order.
template <class Op, class T, int N>
TE_INLINE void over_block(T (&own)[N]) {
  constexpr int kParts = 8;
  static_assert(N * kParts <= kThreads);
  // The padding puts the numbers that neighbouring threads read in different banks.
  __shared__ T all[N][kThreads + kParts], parts[N][kParts];
  TE_UNROLL
  for (int i = 0; i < N; ++i) all[i][threadIdx.x] = own[i];
  __syncthreads();
  if (threadIdx.x < N * kParts) {
    const T* line = &all[threadIdx.x / kParts][threadIdx.x % kParts];
    T part = line[0];
    for (int thread = kParts; thread < kThreads; thread += kParts) part = Op::join(part, line[thread]);
    parts[threadIdx.x / kParts][threadIdx.x % kParts] = part;
  }
  __syncthreads();
  TE_UNROLL
  for (int i = 0; i < N; ++i) {
    own[i] = parts[i][0];
    TE_UNROLL
    for (int part = 1; part < kParts; ++part) own[i] = Op::join(own[i], parts[i][part]);
  }
}

}  // namespace judge
