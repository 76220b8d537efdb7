// Cross entropy, in steps that also serve a vocabulary that is cut into shards.
//
// RowStatistics sums up one shard. The loss and the gradient then follow from the statistics of all shards.
// For wide rows of a whole vocabulary, WholeRow does the first step and the last together, and reads a row only once.
#include "common/exponentials.h"
#include "common/rows.h"
#include "common/runs.h"

// Of one row of one shard.
struct Statistics {
  float top, sum_of_exps;
  // 0 if the target lies in another shard.
  float target_logit;
  float sum_of_logits;
};

// The runs whose loads a thread has under way together.
constexpr int kDepth = 4;

template <int N>
TE_INLINE float sum_of(const float (&values)[N]) {
  float sum = values[0];
  TE_UNROLL
  for (int i = 1; i < N; ++i) sum += values[i];
  return sum;
}

// The columns `offset` up to `offset + cols` of the logits.
template <class In>
struct Shard {
  Matrix<const In> logits;
  const i64* target;
  i64 rows, cols, offset;

  // By kThreads threads, which all get the result. Each calls `keep(col, run)` for the runs that it reads.
  template <int kThreads, class F>
  TE_INLINE Statistics summarise(i64 row, F keep) const {
    constexpr int kStride = kThreads * kRun;
    const In* start = logits.at(row, 0);
    const i64 place = target[row] - offset;
    const float picked = place >= 0 && place < cols ? start[place].to_float() : 0.0f;
    RunningSum exps;
    float sum = 0.0f;
    i64 col = threadIdx.x % kThreads * kRun;
    for (; col + (kDepth - 1) * kStride + kRun <= cols; col += kDepth * kStride) {
      Run<In> runs[kDepth];
      if (is_aligned_for<Run<In>>(start)) {
        TE_UNROLL
        for (int k = 0; k < kDepth; ++k) runs[k] = load_run(start + col + k * kStride, Whole{});
      } else {
        TE_UNROLL
        for (int k = 0; k < kDepth; ++k) runs[k] = load_run(start + col + k * kStride, i64{kRun});
      }
      TE_UNROLL
      for (int k = 0; k < kDepth; k += 2) {
        float values[2 * kRun];
        TE_UNROLL
        for (int i = 0; i < 2 * kRun; ++i) values[i] = runs[k + i / kRun].value(i % kRun);
        keep(col + k * kStride, runs[k]);
        keep(col + (k + 1) * kStride, runs[k + 1]);
        sum += sum_of(values);
        exps.add(values);
      }
    }
    for (; col < cols; col += kStride) {
      const Run<In> run = load_run(start + col, cols - col);
      keep(col, run);
      float values[kRun];
      run.widen(values);
      sum += sum_of(values);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = col + i < cols ? values[i] : minus_infinity();
      exps.add(values);
    }
    exps = exps.reduced<kThreads>();
    return {exps.top, exps.sum, picked, group_reduce<Add, kThreads>(sum)};
  }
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

  // Gives a function that writes the run of one row that starts at a column.
  template <class In>
  TE_INLINE auto writer(const Shard<In>& shard, i64 row, RowFactors factors) const {
    const float spread = smoothing / vocab, on_target = spread + (1.0f - smoothing);
    const bool is_ignored = shard.target[row] == ignore_index;
    const i64 place = shard.target[row] - shard.offset, cols = shard.cols;
    Out* const start = dlogits.at(row, 0);
    return [=](i64 col, const Run<In>& logits) {
      float values[kRun];
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = quick_exp(logits.value(i) - factors.shift);
      if (static_cast<u64>(place - col) < kRun) {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i)
          values[i] = (values[i] * factors.reciprocal - (i == place - col ? on_target : spread)) * factors.upstream;
      } else {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) values[i] = (values[i] * factors.reciprocal - spread) * factors.upstream;
      }
      store_run(start + col, is_ignored ? Run<Out>{} : Run<Out>::from(values), cols - col);
    };
  }
};

template <class In, bool kWideRows>
struct RowStatistics {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Shard<In> shard;
    Statistics* statistics;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = Group::row();
    if (row >= args.shard.rows) return;
    const Statistics own = args.shard.template summarise<Group::kSize>(row, [](i64, const Run<In>&) {});
    if (Group::leads()) args.statistics[row] = own;
  }
};

// One block, which counts the rows that a mean divides by.
template <int kThreads = 256>
struct CountRows {
  static constexpr Geometry geometry{kThreads};

  struct Args {
    const i64* target;
    float* divisor;
    i64 rows;
    int ignore_index;
  };

  static TE_INLINE void run(const Args& args) {
    i64 counted = 0;
    for (i64 row = threadIdx.x; row < args.rows; row += kThreads) counted += args.target[row] != args.ignore_index;
    const float all = group_reduce<Add, kThreads, float>(counted);
    if (threadIdx.x == 0) *args.divisor = fmaxf(all, 1.0f);
  }
};

// One block, which merges the shards' statistics.
template <int kThreads = 256>
struct CrossEntropyLoss {
  static constexpr Geometry geometry{kThreads};

  struct Args {
    // [shards, rows]
    const Statistics* statistics;
    const i64* target;
    float* loss;
    RowFactors* factors;
    Upstream upstream;
    i64 shards, rows, vocab;
    int reduces;
    float smoothing;
  };

  static TE_INLINE void run(const Args& args) {
    float total = 0.0f;
    for (i64 row = threadIdx.x; row < args.rows; row += kThreads) {
      RunningSum exps;
      float picked = 0.0f, sum = 0.0f;
      for (i64 shard = 0; shard < args.shards; ++shard) {
        const Statistics part = args.statistics[shard * args.rows + row];
        exps.merge({part.top, part.sum_of_exps});
        picked += part.target_logit;
        sum += part.sum_of_logits;
      }
      const float log_sum = logf(exps.sum);
      float loss = (exps.top - picked) + log_sum;
      // Without smoothing, a logit of -inf must not reach the loss as 0 * inf.
      if (args.smoothing > 0.0f)
        loss = (1.0f - args.smoothing) * loss + args.smoothing * ((exps.top - sum / args.vocab) + log_sum);
      if (args.target[row] == args.upstream.ignore_index) loss = 0.0f;
      if (!args.reduces) args.loss[row] = loss;
      total += loss;
      args.factors[row] = {shift_for(exps.top), 1.0f / exps.sum, args.upstream.of(row)};
    }
    if (!args.reduces) return;
    total = group_reduce<Add, kThreads>(total);
    if (threadIdx.x == 0) *args.loss = total / args.upstream.count();
  }
};

template <class In, class Out>
struct CrossEntropyGradient {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry{kRowThreads, kRowThreads / kWarp, kDepth* kWarp* kRun};

  struct Args {
    Shard<In> shard;
    Gradient<Out> gradient;
    const RowFactors* factors;
  };

  static TE_INLINE void run(const Args& args) {
    const Shard<In>& shard = args.shard;
    const Corner corner = block_corner(shard.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / kWarp;
    if (row >= shard.rows) return;
    Run<In> logits[kDepth];
    TE_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const i64 col = corner.col + Group::start(k);
      logits[k] = load_run(shard.logits.at(row, col), shard.cols - col);
    }
    const auto write = args.gradient.writer(shard, row, args.factors[row]);
    TE_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      if (corner.col + Group::start(k) < shard.cols) write(corner.col + Group::start(k), logits[k]);
    }
  }
};

// A block takes a row, and keeps as much of it in shared memory as fits. It reads the rest again at once, while the
// GPU's outer cache still has it.
template <class In, class Out>
struct WholeRow {
  static constexpr int kThreads = 1024, kStride = kThreads * kRun;
  // The reductions need some shared memory too.
  static constexpr int kKept = (TE_SHARED_BYTES - 1024) / (kStride * sizeof(In)) * kStride;
  static constexpr Geometry geometry{kThreads, 1, 1, kKept * sizeof(In)};

  struct Args {
    Shard<In> shard;
    Gradient<Out> gradient;
    Statistics* statistics;
    Upstream upstream;
  };

  static TE_INLINE void run(const Args& args) {
    const Shard<In>& shard = args.shard;
    const i64 row = blockIdx.x, first = threadIdx.x * kRun;
    if (row >= shard.rows) return;
    // Memory then works on the whole row while the first runs are summed.
    const i64 ahead = threadIdx.x * i64{kStride}, whole = shard.cols / kRun * kRun;
    if (ahead < whole && has_aligned_runs(shard.logits))
      prefetch(shard.logits.at(row, ahead), whole - ahead < kStride ? whole - ahead : kStride);
    const float upstream = args.upstream.of(row);
    // A thread reads back only what it wrote.
    Run<In>* kept = reinterpret_cast<Run<In>*>(dynamic_shared());
    const Statistics own = shard.template summarise<kThreads>(row, [&](i64 col, const Run<In>& run) {
      if (col < kKept) kept[static_cast<u32>(col) / kRun] = run;
    });
    if (threadIdx.x == 0) args.statistics[row] = own;
    const auto write = args.gradient.writer(shard, row, {shift_for(own.top), 1.0f / own.sum_of_exps, upstream});
    for (i64 col = kKept + first; col < shard.cols; col += kStride)
      write(col, load_run(shard.logits.at(row, col), shard.cols - col));
    for (u32 col = first; col < kKept && col < shard.cols; col += kStride) write(col, kept[col / kRun]);
  }
};
