// The gradients of LayerNorm and RMSNorm. RMSNorm passes null for mu and for the sums of dbeta.
#include "common/gamma.h"
#include "common/kept_rows.h"
#include "common/tiles.h"

template <class In, class Dy>
struct NormGradientInputs {
  Matrix<const Dy> dy;
  Matrix<const In> x;
  const float* mu;
  const float* rsigma;

  struct Fetched {
    Run<Dy> dy;
    Run<In> x;
  };

  struct Line {
    const Dy* dy;
    const In* x;

    template <class Count>
    TE_INLINE Fetched fetch(i64 col, Count count) const {
      return {load_run(dy + col, count), load_run(x + col, count)};
    }
  };

  TE_INLINE Line line(i64 row) const { return {dy.at(row, 0), x.at(row, 0)}; }
};

struct Statistics {
  float mean = 0.0f, scale = 0.0f;

  template <class Inputs>
  static TE_INLINE Statistics of(const Inputs& inputs, i64 row) {
    return {inputs.mu ? inputs.mu[row] : 0.0f, inputs.rsigma[row]};
  }

  template <class In, class Count>
  TE_INLINE float normalised(const Run<In>& x, int i, Count count) const {
    return i < count ? (x.value(i) - mean) * scale : 0.0f;
  }
};

// A thread's share of dgamma and dbeta, for one run of columns.
struct WeightSums {
  float dgamma[kRun] = {}, dbeta[kRun] = {};

  template <class Fetched, class Count>
  TE_INLINE void add(const Fetched& run, Statistics statistics, Count count) {
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      dgamma[i] += run.dy.value(i) * statistics.normalised(run.x, i, count);
      dbeta[i] += run.dy.value(i);
    }
  }
};

// Each block's share of them, for ColumnSums to finish.
struct PartialSums {
  Matrix<float> dgamma;
  Matrix<float> dbeta;

  template <int kThreads>
  TE_INLINE void store(i64 band, i64 col, const WeightSums& sums, i64 cols, int across) const {
    if (dgamma.data) store_column_sums<kThreads>(dgamma.at(band, col), sums.dgamma, cols, across);
    if (dbeta.data) store_column_sums<kThreads>(dbeta.at(band, col), sums.dbeta, cols, across);
  }
};

template <class In, class W, class Dy>
struct NormBackwardArgs {
  NormGradientInputs<In, Dy> inputs;
  Gamma<W> gamma;
  Matrix<In> dx;
  // Added to dx, or null. NormBackward takes none, because even the test for it costs a fifth of its speed.
  Matrix<const In> dresidual;
  PartialSums partial;
  RowShape shape;
  // A row's sums are divided by `cols`, or for L2 normalisation by 1.
  float divisor;
};

// The two passes that give a row of dx.
template <class In, class W, class Dy, bool kMayAdd>
struct RowGradient {
  using Fetched = typename NormGradientInputs<In, Dy>::Fetched;
  const NormBackwardArgs<In, W, Dy>& args;
  Statistics statistics;
  // Of gamma * dy times the normalised x, and of gamma * dy.
  float along = 0.0f, level = 0.0f;

  template <class Count>
  TE_INLINE void take_in(const Fetched& run, const Run<W>& gamma, Count count) {
    float weights[kRun];
    args.gamma.widen(gamma, weights);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float weighted = weights[i] * run.dy.value(i);
      along += weighted * statistics.normalised(run.x, i, count);
      level += weighted;
    }
  }

  // Turns the threads' sums into the row's means.
  template <class Row>
  TE_INLINE void average(const Row& row) {
    const float share = 1.0f / args.divisor;
    const Both totals = row.sum(Both{along, level});
    along = totals.first * share;
    level = args.inputs.mu ? totals.second * share : 0.0f;
  }

  template <class Count>
  TE_INLINE void give_out(i64 row, i64 col, const Fetched& run, const Run<W>& gamma, Count count) const {
    float values[kRun];
    args.gamma.widen(gamma, values);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float weighted = values[i] * run.dy.value(i);
      values[i] = statistics.scale * (weighted - (along * statistics.normalised(run.x, i, count) + level));
    }
    if (kMayAdd && args.dresidual.data) {
      const Run<In> added = load_run(args.dresidual.at(row, col), count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] += added.value(i);
    }
    store_run(args.dx.at(row, col), Run<In>::from(values), count);
  }
};

// dx and the partial sums from one reading of memory, for whole runs and a row that the block can keep. A block takes
// band after band of rows, and each thread adds up its own columns in registers.
template <class In, class W, class Dy>
struct NormBackward {
  using Args = NormBackwardArgs<In, W, Dy>;
  using Fetched = typename NormGradientInputs<In, Dy>::Fetched;
  using Row = KeptRow<512, sizeof(In) + sizeof(W) + sizeof(Dy) == 6 ? 4 : 2, true>;
  // Each thread's runs of gamma. From global memory, they would have to wait behind the loads of the next row.
  using Weights = Run<W>[Row::kKept][Row::kThreads];
  static constexpr Geometry geometry{Row::kThreads, 1, Row::geometry.tile_cols, sizeof(Weights), 1};

  static TE_INLINE void run(const Args& args) {
    const auto& [inputs, gamma, dx, dresidual, partial, shape, divisor] = args;
    const Row first(shape, blockIdx.x);
    const auto first_line = inputs.line(first.index);
    Fetched kept[Row::kKept];
    first.keep(kept, [&](i64 col, Whole count) { return first_line.fetch(col, count); });
    Statistics statistics = first.exists() ? Statistics::of(inputs, first.index) : Statistics{};
    Weights& weights = *reinterpret_cast<Weights*>(dynamic_shared());
    first.for_kept(first.cols,
                   [&](int k, i64 col, Whole count) { weights[k][threadIdx.x] = args.gamma.fetch(col, count); });

    WeightSums sums[Row::kKept];
    for (i64 band = blockIdx.x; band * (Row::kThreads >> shape.lane_bits) < shape.rows; band += gridDim.x) {
      const Row row(shape, band), next(shape, band + gridDim.x);
      next.ask_for(inputs.dy, next.cols);
      next.ask_for(inputs.x, next.cols);
      RowGradient<In, W, Dy, false> gradient{args, statistics};
      row.for_kept(row.cols, [&](int k, i64, Whole count) {
        gradient.take_in(kept[k], weights[k][threadIdx.x], count);
        sums[k].add(kept[k], gradient.statistics, count);
      });
      gradient.average(row);

      // The sums leave no registers for a second row, so each run is loaded as soon as its own are free.
      if (next.exists()) statistics = Statistics::of(inputs, next.index);
      const auto next_line = inputs.line(next.index);
      row.for_kept(row.cols, [&](int k, i64 col, Whole count) {
        gradient.give_out(row.index, col, kept[k], weights[k][threadIdx.x], count);
        if (next.exists()) kept[k] = next_line.fetch(col, count);
      });
    }
    TE_UNROLL
    for (int k = 0; k < Row::kKept; ++k) {
      const int col = k * first.lanes * kRun;
      if (col < shape.cols)
        partial.template store<Row::kThreads>(blockIdx.x, col, sums[k], shape.cols - col, first.lanes);
    }
  }
};

// dx alone, for all other rows.
template <class In, class W, class Dy>
struct NormInputGradient {
  using Args = NormBackwardArgs<In, W, Dy>;
  using Fetched = typename NormGradientInputs<In, Dy>::Fetched;
  using Row = KeptRow<256, 2, false>;
  static constexpr Geometry geometry = Row::geometry;

  static TE_INLINE void run(const Args& args) {
    const Row row(args.shape, blockIdx.x);
    const auto line = args.inputs.line(row.index);
    const auto fetch = [&](i64 col, i64 count) { return line.fetch(col, count); };
    Fetched kept[Row::kKept];
    row.keep(kept, fetch);
    RowGradient<In, W, Dy, true> gradient{args, row.exists() ? Statistics::of(args.inputs, row.index) : Statistics{}};
    row.pass(kept, fetch, [&](const Fetched& run, i64 col, i64 count) {
      gradient.take_in(run, args.gamma.fetch(col, count), count);
    });
    gradient.average(row);
    row.pass(kept, fetch, [&](const Fetched& run, i64 col, i64 count) {
      gradient.give_out(row.index, col, run, args.gamma.fetch(col, count), count);
    });
  }
};

// The partial sums that go with NormInputGradient.
template <class In, class Dy>
struct NormWeightGradients {
  static constexpr Geometry geometry{Tiling::kThreads, 4 * Tiling::kRows, Tiling::kCols};

  struct Args {
    NormGradientInputs<In, Dy> inputs;
    PartialSums partial;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 rows = args.rows - corner.row, cols = args.cols - corner.col, count = cols - Tiling::col();
    WeightSums sums;
    for (int row = Tiling::first_row(); row < geometry.tile_rows && row < rows && count > 0; row += Tiling::kBands) {
      const Statistics statistics = Statistics::of(args.inputs, corner.row + row);
      sums.add(args.inputs.line(corner.row + row).fetch(corner.col + Tiling::col(), count), statistics, count);
    }
    args.partial.template store<Tiling::kThreads>(corner.row / geometry.tile_rows, corner.col, sums, cols,
                                                  Tiling::kAcross);
  }
};
