// LayerNorm and RMSNorm. RMSNorm passes null for mu and beta.
#include "common/cast.h"
#include "common/rows.h"

template <class W>
struct Gamma {
  const W* data;
  int zero_centered;

  TE_INLINE void read(i64 col, i64 count, float (&values)[kRun]) const {
    load(values, data + col, count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] += zero_centered ? 1.0f : 0.0f;
  }
};

// The normalised rows, given their statistics.
template <class In, class W>
struct NormSource {
  using Input = In;
  static constexpr int kParts = 1;
  Matrix<const In> x;
  Gamma<W> gamma;
  const W* beta;
  float* mu;
  float* rsigma;

  TE_INLINE void read(int, i64 row, i64 col, i64 count, float (&values)[kRun]) const {
    normalise(row, col, count, mu ? mu[row] : 0.0f, rsigma[row], values);
  }

  TE_INLINE void normalise(i64 row, i64 col, i64 count, float mean, float scale, float (&values)[kRun]) const {
    float weights[kRun], shifts[kRun] = {};
    load(values, x.at(row, col), count);
    gamma.read(col, count, weights);
    if (beta) load(shifts, beta + col, count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = (values[i] - mean) * scale * weights[i] + shifts[i];
  }
};

// The statistics, and the output too if `y` is given. An FP8 output goes through NormCast instead.
template <class In, class W, class Out, bool kWideRows>
struct NormForward {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    NormSource<In, W> source;
    Matrix<Out> y;
    float* amax;
    i64 rows, cols;
    float eps;
  };

  static TE_INLINE void run(const Args& args) {
    const float amax = Group::row() < args.rows ? run_row(args, Group::row()) : 0.0f;
    if (args.amax) update_amax<kRowThreads>(args.amax, amax);
  }

  // The mean of `term(x)` over a row.
  template <class F>
  static TE_INLINE float row_mean(const Args& args, i64 row, F term) {
    float sum = 0.0f;
    Group::for_each_run(args.cols, [&](i64 col, i64 count) {
      float x[kRun];
      load(x, args.source.x.at(row, col), count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += i < count ? term(x[i]) : 0.0f;
    });
    return Group::mean(sum, args.cols);
  }

  static TE_INLINE float run_row(const Args& args, i64 row) {
    const NormSource<In, W>& source = args.source;
    // Two passes, because the mean of squares minus the squared mean cancels when the mean is large.
    const float mu = source.mu ? row_mean(args, row, [](float x) { return x; }) : 0.0f;
    const float variance = row_mean(args, row, [mu](float x) { return (x - mu) * (x - mu); });
    const float rsigma = rsqrtf(variance + args.eps);
    if (Group::leads()) {
      if (source.mu) source.mu[row] = mu;
      source.rsigma[row] = rsigma;
    }

    float amax = 0.0f;
    if (!args.y.data) return amax;
    Group::for_each_run(args.cols, [&](i64 col, i64 count) {
      float values[kRun];
      source.normalise(row, col, count, mu, rsigma, values);
      const Pack<Out, kRun> run = narrow<Out>(values);
      store_pack(args.y.at(row, col), run, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (i < count) amax = fmaxf(amax, fabsf(run.item[i].to_float()));
      }
    });
    return amax;
  }
};

template <class In, class W, class Out, class Blocks>
using NormCast = Cast<NormSource<In, W>, Out, Blocks>;

template <class In, class Dy>
struct NormGradientInputs {
  Matrix<const Dy> dy;
  Matrix<const In> x;
  const float* mu;
  const float* rsigma;

  TE_INLINE void read(i64 row, i64 col, i64 count, float (&gradient)[kRun], float (&normalised)[kRun]) const {
    const float mean = mu ? mu[row] : 0.0f, scale = rsigma[row];
    load(gradient, dy.at(row, col), count);
    load(normalised, x.at(row, col), count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) normalised[i] = i < count ? (normalised[i] - mean) * scale : 0.0f;
  }
};

template <class In, class W, class Dy, bool kWideRows>
struct NormInputGradient {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    NormGradientInputs<In, Dy> inputs;
    Gamma<W> gamma;
    Matrix<In> dx;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = Group::row();
    if (row >= args.rows) return;
    float weighted[kRun], normalised[kRun];
    const auto read = [&](i64 col, i64 count) {
      float gamma[kRun];
      args.inputs.read(row, col, count, weighted, normalised);
      args.gamma.read(col, count, gamma);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) weighted[i] *= gamma[i];
    };

    float along = 0.0f, level = 0.0f;
    Group::for_each_run(args.cols, [&](i64 col, i64 count) {
      read(col, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        along += weighted[i] * normalised[i];
        level += weighted[i];
      }
    });
    along = Group::mean(along, args.cols);
    level = args.inputs.mu ? Group::mean(level, args.cols) : 0.0f;

    const float rsigma = args.inputs.rsigma[row];
    Group::for_each_run(args.cols, [&](i64 col, i64 count) {
      read(col, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) weighted[i] = rsigma * (weighted[i] - (along * normalised[i] + level));
      store(args.dx.at(row, col), weighted, count);
    });
  }
};

// Each tile's share of dgamma and dbeta, for ColumnSums to finish.
template <class In, class Dy>
struct NormWeightGradients {
  static constexpr Geometry geometry{Tiling::kThreads, 4 * Tiling::kRows, Tiling::kCols};

  struct Args {
    NormGradientInputs<In, Dy> inputs;
    Matrix<float> partial_dgamma;
    Matrix<float> partial_dbeta;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 rows = args.rows - corner.row, cols = args.cols - corner.col;
    const int col = Tiling::col();
    float dgamma[kRun] = {}, dbeta[kRun] = {};
    for (int row = Tiling::first_row(); row < geometry.tile_rows && row < rows && col < cols; row += Tiling::kBands) {
      float dy[kRun], normalised[kRun];
      args.inputs.read(corner.row + row, corner.col + col, cols - col, dy, normalised);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        dgamma[i] += dy[i] * normalised[i];
        dbeta[i] += dy[i];
      }
    }
    const i64 band = corner.row / geometry.tile_rows;
    store_column_sums(args.partial_dgamma.at(band, corner.col), dgamma, cols);
    if (args.partial_dbeta.data) store_column_sums(args.partial_dbeta.at(band, corner.col), dbeta, cols);
  }
};
