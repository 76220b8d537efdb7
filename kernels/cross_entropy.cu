// Cross entropy, in steps that also serve a vocabulary that is cut into shards.
//
// RowStatistics sums up one shard. The loss and the gradient then follow from the statistics of all shards.
#include "common/cross_entropy.h"

#include "common/rows.h"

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
    const Statistics own = args.shard.template summarise<Group::kSize>(row, [&](i64 col, Run<In>(&runs)[2]) {
      runs[0] = args.shard.run_at(row, col), runs[1] = args.shard.run_at(row, col + Group::kSize * kRun);
    });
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
template <int kThreads = 1024>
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
  // The runs whose loads a thread has under way together.
  static constexpr int kDepth = 4;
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
    for (int k = 0; k < kDepth; ++k) logits[k] = shard.run_at(row, corner.col + Group::start(k));
    const RowGradient<In, Out> gradient(shard, args.gradient, row, args.factors[row]);
    TE_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const i64 col = corner.col + Group::start(k);
      if (col < shard.cols)
        store_run(args.gradient.dlogits.at(row, col), gradient.of(col, logits[k]), shard.cols - col);
    }
  }
};
