// The last stage of every elementwise op: scale, cast, the transposed copy, amax and dbias.
#pragma once

#include "common/cast_blocks.h"

// Whatever is null is left out. The scalars have an element for each group.
template <class Out>
struct CastTargets {
  Matrix<Out> rowwise;
  Matrix<Out> colwise;
  const float* scale;
  float* amax;
  float* scale_inv;
  // Column sums of the unscaled values, a row for each row of tiles.
  Matrix<float> partial_sums;
  const float* noop;
};

template <class Source, class Out>
struct CastTiles {
  static constexpr bool kScaled = sizeof(Out) == 1;
  // The rows whose loads are under way together.
  static constexpr int kBatch = Source::kDepth * Tiling::kBands;
  // A line of the transposed copy gets 128 bytes from each tile.
  static constexpr int kRows = kScaled ? 128 : kBatch;
  static constexpr Geometry geometry{Tiling::kThreads, kRows, Tiling::kCols};

  struct Args {
    Source source;
    CastTargets<Out> to;
    Extent extent;
  };

  static TE_INLINE void run(const Args& args) {
    if (!is_skipped(args.to.noop)) cast_tile(args, find_tile(args.extent, kRows, Tiling::kCols));
  }

  static TE_INLINE void cast_tile(const Args& args, const GroupTile& tile) {
    __shared__ StagedTile<Out, kScaled ? kRows : 1> staged[Source::kParts];
    const CastTargets<Out>& to = args.to;
    const Corner corner{tile.first_row + tile.corner.row, tile.corner.col};
    const i64 rows = tile.rows - tile.corner.row, cols = args.extent.cols - corner.col;
    const int col = Tiling::col();
    const i64 count = cols - col;
    const auto out_col = [&](int part) { return part * args.extent.cols + corner.col; };

    const float scale = kScaled && to.scale ? to.scale[tile.group] : 1.0f;
    float amax = 0.0f, sums[Source::kParts][kRun] = {};
    const auto cast_run = [&](int part, int row, const typename Source::Fetched& fetched) {
      float values[kRun];
      args.source.evaluate(part, fetched, corner.col + col, count, values);
      if constexpr (kScaled) {
        clear_tail(values, count);
        amax = fmaxf(amax, largest_magnitude(values));
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) {
          sums[part][i] += values[i];
          values[i] *= scale;
        }
      }
      const Run<Out> run = Run<Out>::from(values);
      if (to.rowwise.data) store_run(to.rowwise.at(corner.row + row, out_col(part) + col), run, count);
      if (kScaled && to.colwise.data) staged[part].at(row, col) = run;
    };

    TE_ROLLED
    for (int first = Tiling::first_row(); first < kRows && first < rows && count > 0; first += kBatch) {
      typename Source::Fetched fetched[Source::kDepth];
      fetch_runs(args.source, {corner.row + first, corner.col + col}, Tiling::kBands, rows - first, count, fetched);
      TE_UNROLL
      for (int k = 0; k < Source::kDepth; ++k) {
        const int row = first + k * Tiling::kBands;
        if (row >= rows) break;
        TE_UNROLL
        for (int part = 0; part < Source::kParts; ++part) cast_run(part, row, fetched[k]);
      }
    }

    if constexpr (kScaled) {
      TE_UNROLL
      for (int part = 0; part < Source::kParts; ++part) {
        if (to.colwise.data) staged[part].store_transposed(to.colwise, {corner.row, out_col(part)}, rows, cols);
        if (to.partial_sums.data) store_column_sums(to.partial_sums.at(tile.band, out_col(part)), sums[part], cols);
      }
      if (to.amax) update_amax<Tiling::kThreads>(to.amax + tile.group, amax);
      if (to.scale_inv && tile.is_first() && threadIdx.x == 0) to.scale_inv[tile.group] = 1.0f / scale;
    }
  }
};

template <class Source, class Out, class Blocks>
struct CastKernel {
  using Type = CastBlocks<Source, Out, Blocks>;
};

template <class Source, class Out>
struct CastKernel<Source, Out, PerTensor> {
  using Type = CastTiles<Source, Out>;
};

// The kernel for a recipe. A plain output counts as PerTensor.
template <class Source, class Out, class Blocks>
using Cast = typename CastKernel<Source, Out, Blocks>::Type;
