// Cross entropy, in steps that also serve a vocabulary that is cut into shards.
//
// RowStatistics sums up one shard. The loss and the gradient then follow from the statistics of all shards.
#include "common/exponentials.h"
#include "common/rows.h"

// The columns `offset` up to `offset + cols` of the logits.
template <class In>
struct Shard {
  Matrix<const In> logits;
  const i64* target;
  i64 rows, cols, offset;
};

// Of one row of one shard.
struct Statistics {
  float top, sum_of_exps;
  // 0 if the target lies in another shard.
  float target_logit;
  float sum_of_logits;
};

// All that the gradient needs to know of a row.
struct RowFactors {
  float shift, reciprocal, upstream;
};

template <class In, bool kWideRows>
struct RowStatistics {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;
  // Twice the usual run, to rescale the running sum half as often.
  static constexpr int kLength = 2 * kRun;

  struct Args {
    Shard<In> shard;
    Statistics* statistics;
  };

  static TE_INLINE void run(const Args& args) {
    const Shard<In>& shard = args.shard;
    const i64 row = Group::row();
    if (row >= shard.rows) return;
    RunningSum exps;
    float sum = 0.0f;
    Group::template for_each_run<kLength>(shard.cols, [&](i64 col, i64 count) {
      float logits[kLength], added = 0.0f;
      load(logits, shard.logits.at(row, col), count);
      TE_UNROLL
      for (int i = 0; i < kLength; ++i) added += logits[i];
      sum += added;
      if (count < kLength) {
        TE_UNROLL
        for (int i = 0; i < kLength; ++i) logits[i] = i < count ? logits[i] : minus_infinity();
      }
      exps.add(logits);
    });
    exps = exps.reduced<Group::kSize>();
    sum = Group::sum(sum);
    if (!Group::leads()) return;
    const i64 col = shard.target[row] - shard.offset;
    const float picked = col >= 0 && col < shard.cols ? shard.logits.at(row, col)->to_float() : 0.0f;
    args.statistics[row] = {exps.top, exps.sum, picked, sum};
  }
};

// One block, which merges the shards' statistics.
template <int kThreads = 256>
struct CrossEntropyLoss {
  static constexpr Geometry geometry{kThreads};
  enum Reduction : int { kNone, kMean, kSum };

  struct Args {
    // [shards, rows]
    const Statistics* statistics;
    const i64* target;
    const float* dloss;
    float* loss;
    RowFactors* factors;
    i64 shards, rows, vocab;
    int ignore_index, dloss_per_row;
    Reduction reduction;
    float smoothing;
  };

  static TE_INLINE float divisor(const Args& args) {
    if (args.reduction != kMean) return 1.0f;
    i64 counted = 0;
    for (i64 row = threadIdx.x; row < args.rows; row += kThreads) counted += args.target[row] != args.ignore_index;
    return fmaxf(group_reduce<Add, kThreads>(counted), 1.0f);
  }

  static TE_INLINE void run(const Args& args) {
    const float count = divisor(args);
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
      if (args.target[row] == args.ignore_index) loss = 0.0f;
      if (args.reduction == kNone) args.loss[row] = loss;
      total += loss;
      args.factors[row] = {shift_for(exps.top), 1.0f / exps.sum, args.dloss[args.dloss_per_row ? row : 0] / count};
    }
    if (args.reduction == kNone) return;
    total = group_reduce<Add, kThreads>(total);
    if (threadIdx.x == 0) *args.loss = total / count;
  }
};

template <class In, class Out>
struct CrossEntropyGradient {
  using Group = RowGroup<false>;
  static constexpr int kRuns = 4;
  static constexpr Geometry geometry{kRowThreads, kRowThreads / kWarp, kRuns* kWarp* kRun};

  struct Args {
    Shard<In> shard;
    const RowFactors* factors;
    Matrix<Out> dlogits;
    i64 vocab;
    int ignore_index;
    float smoothing;
  };

  static TE_INLINE void run(const Args& args) {
    const Shard<In>& shard = args.shard;
    const Corner corner = block_corner(shard.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / kWarp;
    if (row >= shard.rows) return;
    Pack<In, kRun> logits[kRuns];
    TE_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      const i64 col = corner.col + Group::start(k);
      if (col < shard.cols) logits[k] = load_pack<kRun>(shard.logits.at(row, col), shard.cols - col);
    }
    const RowFactors factors = args.factors[row];
    const i64 target = shard.target[row];
    const float spread = args.smoothing / args.vocab, on_target = spread + (1.0f - args.smoothing);
    TE_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      const i64 col = corner.col + Group::start(k), ahead = target - shard.offset - col;
      if (col >= shard.cols) continue;
      const int place = ahead >= 0 && ahead < kRun ? ahead : -1;
      float gradient[kRun] = {};
      if (target != args.ignore_index) {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const float probability = expf(logits[k].item[i].to_float() - factors.shift) * factors.reciprocal;
          gradient[i] = (probability - (i == place ? on_target : spread)) * factors.upstream;
        }
      }
      store(args.dlogits.at(row, col), gradient, shard.cols - col);
    }
  }
};
