// LayerNorm and RMSNorm. RMSNorm passes null for mu and beta.
#include "common/cast.h"
#include "common/gamma.h"
#include "common/kept_rows.h"

// The normalised rows, given their statistics.
template <class In, class W>
struct NormSource {
  using Input = In;
  static constexpr int kParts = 1, kDepth = 4;
  Matrix<const In> x;
  Gamma<W> gamma;
  const W* beta;
  float* mu;
  float* rsigma;

  struct Fetched {
    Run<In> x;
    float mean, scale;
  };

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    return {load_run(x.at(row, col), count), mu ? mu[row] : 0.0f, rsigma[row]};
  }

  template <class Count>
  TE_INLINE void evaluate(int, const Fetched& fetched, i64 col, Count count, float (&values)[kRun]) const {
    const auto& [run, mean, scale] = fetched;
    const Run<W> shifts = beta ? load_run(beta + col, count) : Run<W>{};
    float weights[kRun];
    gamma.widen(gamma.fetch(col, count), weights);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = (run.value(i) - mean) * scale * weights[i] + shifts.value(i);
  }
};

// The statistics, and the output too if `y` is given. An FP8 output needs whole runs and a scale that is known
// already. Any other goes through NormCast.
template <class In, class W, class Out, bool kWhole, bool kAddsResidual>
struct NormForward {
  using Row = KeptRow<256, kWhole ? 8 : 2, kWhole, kWhole && sizeof(In) == 2 ? 3 : 0>;
  using Count = typename Row::Count;
  static constexpr Geometry geometry = Row::geometry;
  static constexpr bool kScaled = sizeof(Out) == 1;
  static_assert(kWhole || !kScaled);

  struct Args {
    NormSource<In, W> source;
    Matrix<Out> y;
    const float* scale;
    float* amax;
    float* scale_inv;
    // With kAddsResidual, the rows that are normalised are the rounded sums.
    Matrix<const In> residual;
    Matrix<In> sums;
    RowShape shape;
    // A row's sums are divided by `cols`, or for L2 normalisation by 1.
    float eps, divisor;
  };

  // The mean of `term(x)` over a row, or for L2 its sum.
  template <class Fetch, class F>
  static TE_INLINE float row_mean(const Args& args, const Row& row, const Run<In> (&kept)[Row::kKept], Fetch fetch,
                                  F term) {
    float sum = 0.0f;
    row.pass(kept, fetch, [&](const Run<In>& x, i64, Count count) {
      float part = 0.0f;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) part += i < count ? term(x.value(i)) : 0.0f;
      sum += part;
    });
    return row.sum(sum) / args.divisor;
  }

  static TE_INLINE void run(const Args& args) {
    const NormSource<In, W>& source = args.source;
    const Row row(args.shape, blockIdx.x);
    const In* x = source.x.at(row.index, 0);
    const auto fetch = [&](i64 col, Count count) {
      if constexpr (!kAddsResidual) return load_run(x + col, count);
      const Run<In> own = load_run(x + col, count), added = load_run(args.residual.at(row.index, col), count);
      float sums[kRun];
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] = own.value(i) + added.value(i);
      store_run(args.sums.at(row.index, col), Run<In>::from(sums), count);
      return Run<In>::from(sums);
    };
    Run<In> kept[Row::kKept];
    row.keep(kept, fetch);
    Row(args.shape, blockIdx.x + kBlocksAhead).ask_for(source.x, args.shape.cols);

    // Two passes, because the mean of squares minus the squared mean cancels when the mean is large.
    const float mu = source.mu ? row_mean(args, row, kept, fetch, [](float x) { return x; }) : 0.0f;
    const float variance = row_mean(args, row, kept, fetch, [mu](float x) { return (x - mu) * (x - mu); });
    const float rsigma = rsqrtf(variance + args.eps);
    if (row.leads()) {
      if (source.mu) source.mu[row.index] = mu;
      source.rsigma[row.index] = rsigma;
    }
    if (!args.y.data) return;

    Out* y = args.y.at(row.index, 0);
    const float out_scale = kScaled && args.scale ? *args.scale : 1.0f;
    if (kScaled && blockIdx.x == 0 && threadIdx.x == 0) *args.scale_inv = 1.0f / out_scale;
    float amax = 0.0f;
    row.pass(kept, fetch, [&](const Run<In>& input, i64 col, Count count) {
      float values[kRun];
      source.evaluate(0, {input, mu, rsigma}, col, count, values);
      if constexpr (kScaled) {
        amax = fmaxf(amax, largest_magnitude(values));
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) values[i] *= out_scale;
      }
      const Run<Out> run = Run<Out>::from(values);
      store_run(y + col, run, count);
      if (kScaled || !args.amax) return;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (i < count) amax = fmaxf(amax, fabsf(run.value(i)));
      }
    });
    if (args.amax) update_amax<Row::kThreads>(args.amax, amax);
  }
};

template <class In, class W, class Out, class Blocks>
using NormCast = Cast<NormSource<In, W>, Out, Blocks>;
