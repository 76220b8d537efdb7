// How threads share a row: one warp takes it if it is narrow, and a whole block if it is wide.
#pragma once

#include "prelude/prelude.h"

constexpr int kRowThreads = 256;

template <bool kWideRows>
struct RowGroup {
  static constexpr int kSize = kWideRows ? kRowThreads : kWarp;
  static constexpr Geometry geometry{kRowThreads, kRowThreads / kSize};

  static TE_INLINE i64 row() { return static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kSize; }
  static TE_INLINE bool leads() { return threadIdx.x % kSize == 0; }
  static TE_INLINE float sum(float value) { return group_reduce<Add, kSize>(value); }

  // Where this thread's run of that number starts.
  template <int kLength = kRun>
  static TE_INLINE int start(int run) {
    return (run * kSize + threadIdx.x % kSize) * kLength;
  }

  // Calls `visit(col, count)` for each of this thread's runs, from number `first` on.
  template <int kLength = kRun, class F>
  static TE_INLINE void for_each_run(i64 cols, F visit, int first = 0) {
    for (i64 col = start<kLength>(first); col < cols; col += kSize * kLength) visit(col, cols - col);
  }
};

// The sum of `count` values, taken by a whole block.
TE_INLINE float block_sum(const float* values, i64 count) {
  float sum = 0.0f;
  for (i64 i = threadIdx.x; i < count; i += kRowThreads) sum += values[i];
  return RowGroup<true>::sum(sum);
}
