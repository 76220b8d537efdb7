// What the kernels of cross entropy share: a row's statistics, and its gradient.
#pragma once

#include "common/exponentials.h"
#include "common/runs.h"

// Of one row of one shard.
struct Statistics {
  float top, sum_of_exps;
  // 0 if the target lies in another shard.
  float target_logit;
  float sum_of_logits;
};

// The columns `offset` up to `offset + cols` of the logits.
template <class In>
struct Shard {
  Matrix<const In> logits;
  const i64* target;
  i64 rows, cols, offset;

  // By kThreads threads, which all get the result, except for `target_logit`. `read(col, runs)` gives a thread the run
  // at `col`, and the one kThreads runs further, with zeros past the end.
  template <int kThreads, class F>
  TE_INLINE Statistics summarise(i64 row, F read) const {
    constexpr int kStride = kThreads * kRun;
    RunningSum exps;
    float sum = 0.0f;
    for (i64 col = threadIdx.x % kThreads * kRun; col < cols; col += 2 * kStride) {
      Run<In> runs[2];
      read(col, runs);
      float values[2 * kRun], added = 0.0f;
      TE_UNROLL
      for (int i = 0; i < 2 * kRun; ++i) added += values[i] = runs[i / kRun].value(i % kRun);
      sum += added;
      if (col + kStride + kRun > cols) {
        const int left = cols - col;
        TE_UNROLL
        for (int i = 0; i < 2 * kRun; ++i)
          values[i] = i / kRun * kStride + i % kRun < left ? values[i] : minus_infinity();
      }
      exps.add(values);
    }
    exps = exps.reduced<kThreads>();
    Statistics all{exps.top, exps.sum, 0.0f, group_reduce<Add, kThreads>(sum)};
    if (threadIdx.x % kThreads == 0 && static_cast<u64>(target[row] - offset) < cols)
      all.target_logit = logits.at(row, target[row] - offset)->to_float();
    return all;
  }

  TE_INLINE Run<In> run_at(i64 row, i64 col) const { return load_run(logits.at(row, col), cols - col); }
};

// The gradient that reaches each row's loss.
struct Upstream {
  const float* dloss;
  // What a mean divides by, and otherwise null.
  const float* divisor;
  int dloss_per_row, ignore_index;

  TE_INLINE float count() const { return divisor ? *divisor : 1.0f; }
  TE_INLINE float of(i64 row) const { return dloss[dloss_per_row ? row : 0] / count(); }
};

// All that the gradient needs to know of a row.
struct RowFactors {
  float shift, reciprocal, upstream;
};

template <class Out>
struct Gradient {
  Matrix<Out> dlogits;
  i64 vocab;
  int ignore_index;
  float smoothing;
};

// The gradient of one row, a run at a time.
template <class In, class Out>
struct RowGradient {
  RowFactors factors;
  // What is taken off the probability of the target, and off every other.
  float on_target, spread;
  // The target's column in the shard.
  i64 place;
  bool is_ignored;

  TE_INLINE RowGradient(const Shard<In>& shard, const Gradient<Out>& gradient, i64 row, RowFactors factors)
      : factors(factors),
        spread(gradient.smoothing / gradient.vocab),
        place(shard.target[row] - shard.offset),
        is_ignored(shard.target[row] == gradient.ignore_index) {
    on_target = spread + (1.0f - gradient.smoothing);
  }

  // `own` is where the target lies in the run, if it does.
  TE_INLINE Run<Out> with_target_at(int own, const Run<In>& logits) const {
    float values[kRun];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float weight = quick_exp(logits.value(i) - factors.shift);
      values[i] = (weight * factors.reciprocal - (i == own ? on_target : spread)) * factors.upstream;
    }
    return Run<Out>::from(values);
  }

  TE_INLINE Run<Out> of(i64 col, const Run<In>& logits) const {
    return is_ignored ? Run<Out>{} : with_target_at(static_cast<u64>(place - col) < kRun ? place - col : -1, logits);
  }
};
