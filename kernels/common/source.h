// What the cast stages read from. A Source stands for a [rows, cols] matrix that is computed run by run. It has:
//
//   Input                                          the type that it reads
//   kParts                                         how many such matrices it gives, side by side in the output
//   kDepth                                         how many runs a thread should load at once: 2, 4 or 8
//   is_aligned()                                   whether every run of its tensors is
//   Fetched fetch(row, col, count)                 the loads of one run, and nothing that waits for them
//   evaluate(part, fetched, col, count, values)    the arithmetic
#pragma once

#include "common/runs.h"

// A matrix as it is.
template <class In, int kRunsAtOnce = 8>
struct PlainSource {
  using Input = In;
  using Fetched = Run<In>;
  static constexpr int kParts = 1, kDepth = kRunsAtOnce;
  Matrix<const In> x;

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    return load_run(x.at(row, col), count);
  }

  TE_INLINE void evaluate(int, const Fetched& fetched, i64, i64, float (&values)[kRun]) const { fetched.widen(values); }
};

// Starts the loads of a run in each of kDepth rows, `step` apart. The matrix has `rows` and `cols` left from there.
template <class Source>
TE_INLINE void fetch_runs(const Source& source, Corner first, int step, i64 rows, i64 cols,
                          typename Source::Fetched (&fetched)[Source::kDepth]) {
  if ((Source::kDepth - 1) * step < rows && cols >= kRun && source.is_aligned()) {
    TE_UNROLL
    for (int k = 0; k < Source::kDepth; ++k) fetched[k] = source.fetch(first.row + k * step, first.col, Whole{});
    return;
  }
  TE_UNROLL
  for (int k = 0; k < Source::kDepth; ++k) {
    if (k * step < rows && cols > 0) fetched[k] = source.fetch(first.row + k * step, first.col, cols);
  }
}

// Zeroes the values from number `count` on.
TE_INLINE void clear_tail(float (&values)[kRun], i64 count) {
  if (count >= kRun) return;
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) values[i] = i < static_cast<int>(count) ? values[i] : 0.0f;
}

// Whether the flag tells a cast to leave its outputs alone. It is null where there is none.
TE_INLINE bool is_skipped(const float* noop) { return noop && *noop == 1.0f; }
