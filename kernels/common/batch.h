// A launch over a list of tensors takes a batch of them, and a block one chunk of one of them.
#pragma once

#include "common/rows.h"

// It travels in the arguments, so a launch copies nothing to the device.
struct Batch {
  static constexpr int kTensors = 32, kChunk = 4 * kRowThreads * kRun;
  static constexpr Geometry geometry{kRowThreads, kTensors, kChunk};

  // For each tensor its first element and its first block. The next entry is where it ends.
  struct {
    i64 element, block;
  } first[kTensors + 1];

  TE_INLINE int own_tensor() const {
    int tensor = 0;
    while (first[tensor + 1].block <= blockIdx.x) ++tensor;
    return tensor;
  }

  // Calls `visit(at, count)` for each of this thread's runs.
  template <class F>
  TE_INLINE void for_each_run(F visit) const {
    const int tensor = own_tensor();
    const i64 start = first[tensor].element + (blockIdx.x - first[tensor].block) * kChunk;
    const i64 left = first[tensor + 1].element - start;
    RowGroup<true>::for_each_run(left < kChunk ? left : kChunk, [&](i64 at, i64 count) { visit(start + at, count); });
  }
};
