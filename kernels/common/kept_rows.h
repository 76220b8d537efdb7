// A row that its threads keep in registers, so that memory is read once however many passes they make.
//
// The plan gives a row as many threads as can keep it, from 8 to a whole block, so one instance serves every width.
// What a whole block cannot keep is read again in each pass.
#pragma once

#include "common/runs.h"

struct RowShape {
  i64 rows, cols;
  // A row has 2 to this power of threads.
  i64 lane_bits;
};

template <bool kWhole>
TE_INLINE auto run_count(i64 left) {
  if constexpr (kWhole) {
    return Whole{};
  } else {
    return left;
  }
}

// How many blocks later a row's turn comes when it is asked for.
constexpr int kBlocksAhead = 128;

// With kWhole, the plan promises that every run of every tensor is complete and aligned.
template <int kThreadCount, int kKeptRuns, bool kWhole, int kResidentBlocks = 0>
struct KeptRow {
  using Count = decltype(run_count<kWhole>(0));
  static constexpr int kThreads = kThreadCount, kKept = kKeptRuns;

  // A tile is what one thread keeps.
  static constexpr Geometry geometry{kThreads, 1, kKept* kRun, 0, kResidentBlocks};

  int lanes;
  i64 index;
  // 0 past the last row, whose threads still take part in reductions.
  i64 cols;

  // This thread's row in a band of as many rows as a block takes at once.
  TE_INLINE KeptRow(const RowShape& shape, i64 band)
      : lanes(1 << shape.lane_bits),
        index(band * (kThreads >> shape.lane_bits) + (threadIdx.x >> shape.lane_bits)),
        cols(index < shape.rows ? shape.cols : 0) {}

  TE_INLINE bool exists() const { return cols > 0; }
  TE_INLINE bool leads() const { return exists() && start(0) == 0; }
  template <class T>
  TE_INLINE T sum(T value) const {
    return group_reduce<Add, kThreads>(value, lanes);
  }
  TE_INLINE float largest(float value) const { return group_reduce<Max, kThreads>(value, lanes); }

  // Where this thread's run of that number starts.
  TE_INLINE u32 start(int run) const { return (run * lanes + (threadIdx.x & (lanes - 1))) * kRun; }

  // As much of `end` as a block can keep. In 32 bits, comparisons with it cost half as much.
  static TE_INLINE u32 kept_of(i64 end) {
    return end < 0 ? 0 : end < kThreads * kKept * kRun ? end : kThreads * kKept * kRun;
  }

  // Asks the cache for this row of a matrix, up to `end`. Few blocks fit on a multiprocessor, and memory would be idle
  // while they compute, so they ask for rows that are still to come.
  template <class T>
  TE_INLINE void ask_for(Matrix<const T> matrix, i64 end) const {
    if (kWhole && leads() && end > 0) prefetch(matrix.at(index, 0), (kept_of(end) + kRun - 1) / kRun * kRun);
  }

  // Calls `visit(number, col, count)` for each run that this thread keeps and that starts before `end`.
  template <class F>
  TE_INLINE void for_kept(i64 end, F visit) const {
    const u32 limit = kept_of(end);
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (start(k) < limit) visit(k, start(k), run_count<kWhole>(cols - start(k)));
    }
  }

  // Calls `visit(col, count)` for its further runs.
  template <class F>
  TE_INLINE void for_rest(i64 end, F visit) const {
    TE_ROLLED
    for (i64 col = start(kKept); col < end; col += lanes * kRun) visit(col, run_count<kWhole>(cols - col));
  }

  // Starts all loads before the first is needed. `fetch(col, count)` gives a run.
  template <class R, class Fetch>
  TE_INLINE void keep(R (&kept)[kKept], Fetch fetch) const {
    for_kept(cols, [&](int k, i64 col, Count count) { kept[k] = fetch(col, count); });
  }

  // One pass: calls `visit(run, col, count)` for each of this thread's runs.
  template <class R, class Fetch, class F>
  TE_INLINE void pass(const R (&kept)[kKept], Fetch fetch, F visit) const {
    for_kept(cols, [&](int k, i64 col, Count count) { visit(kept[k], col, count); });
    for_rest(cols, [&](i64 col, Count count) { visit(fetch(col, count), col, count); });
  }
};
