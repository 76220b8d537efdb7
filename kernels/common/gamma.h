// A norm's weights, as they are applied.
#pragma once

#include "common/runs.h"

template <class W>
struct Gamma {
  // Null reads as zeros, which `zero_centered` turns into ones.
  const W* data;
  int zero_centered;

  template <class Count>
  TE_INLINE Run<W> fetch(i64 col, Count count) const {
    return data ? load_run(data + col, count) : Run<W>{};
  }

  TE_INLINE void widen(const Run<W>& run, float (&values)[kRun]) const {
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = run.value(i) + (zero_centered ? 1.0f : 0.0f);
  }
};
