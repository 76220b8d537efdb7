// How a block of 256 threads shares a tile, and what they do with it together.
#pragma once

#include "prelude/prelude.h"

// Each thread has one run of columns in every kBands-th row.
struct Tiling {
  static constexpr int kThreads = 256;
  static constexpr int kRows = 64;
  static constexpr int kCols = 128;
  static constexpr int kAcross = kCols / kRun;
  static constexpr int kBands = kThreads / kAcross;

  static TE_INLINE int first_row() { return threadIdx.x / kAcross; }
  static TE_INLINE int col() { return threadIdx.x % kAcross * kRun; }
};

// Adds up the threads' sums for each column, and writes the first `cols` of them. The block's threads lie in bands of
// `across`, and each has a run.
template <int kThreads = Tiling::kThreads>
TE_INLINE void store_column_sums(float* target, const float (&sums)[kRun], i64 cols, int across = Tiling::kAcross) {
  if (across == kThreads)
    return store(reinterpret_cast<f32*>(target) + threadIdx.x * kRun, sums, cols - threadIdx.x * kRun);
  __shared__ Pack<f32, kRun> by_thread[kThreads];
  by_thread[threadIdx.x] = narrow<f32>(sums);
  __syncthreads();
  const int width = cols < across * kRun ? cols : across * kRun;
  for (int col = threadIdx.x; col < width; col += kThreads) {
    float sum = 0.0f;
    for (int band = 0; band < kThreads; band += across) sum += by_thread[band + col / kRun].item[col % kRun].value;
    target[col] = sum;
  }
  // The next sums go through the same array.
  __syncthreads();
}
