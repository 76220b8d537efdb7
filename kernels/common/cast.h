// The last stage of every elementwise op: scale, cast, the transposed copy, amax and dbias.
//
// A Source has an `Input` type, `kParts`, and `read(part, row, col, count, values)`, which gives one run
// of a [rows, cols] matrix. The parts lie side by side in the output.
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
};

template <class Source, class Out>
struct CastTiles {
  static constexpr Geometry geometry{Tiling::kThreads, Tiling::kRows, Tiling::kCols};
  static constexpr bool kScaled = sizeof(Out) == 1;

  struct Args {
    Source source;
    CastTargets<Out> to;
    Extent extent;
  };

  static TE_INLINE void run(const Args& args) { cast_tile(args, find_tile(args.extent, Tiling::kRows, Tiling::kCols)); }

  static TE_INLINE void cast_tile(const Args& args, const GroupTile& tile) {
    const float scale = args.to.scale ? args.to.scale[tile.group] : 1.0f;
    float amax = 0.0f;
    for (int part = 0; part < Source::kParts; ++part) cast_part(args, tile, part, scale, amax);
    if constexpr (kScaled) {
      if (args.to.amax) update_amax<Tiling::kThreads>(args.to.amax + tile.group, amax);
      if (args.to.scale_inv && tile.is_first() && threadIdx.x == 0) args.to.scale_inv[tile.group] = 1.0f / scale;
    }
  }

  static TE_INLINE void cast_part(const Args& args, const GroupTile& tile, int part, float scale, float& amax) {
    __shared__ StagedTile<Out> staged;
    const CastTargets<Out>& to = args.to;
    const Corner corner{tile.first_row + tile.corner.row, tile.corner.col};
    const Corner out_corner{corner.row, part * args.extent.cols + corner.col};
    const i64 rows = tile.rows - tile.corner.row, cols = args.extent.cols - corner.col;
    const int col = Tiling::col();
    const i64 count = cols - col;

    float sums[kRun] = {};
    for (int row = Tiling::first_row(); row < Tiling::kRows && row < rows && count > 0; row += Tiling::kBands) {
      float values[kRun];
      args.source.read(part, corner.row + row, corner.col + col, count, values);
      if constexpr (kScaled) {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) {
          if (i < count) amax = fmaxf(amax, fabsf(values[i]));
          sums[i] += values[i];
          values[i] *= scale;
        }
      }
      const Pack<Out, kRun> run = narrow<Out>(values);
      if (to.rowwise.data) store_pack(to.rowwise.at(corner.row + row, out_corner.col + col), run, count);
      if constexpr (kScaled) {
        if (to.colwise.data) staged.put(row, col, run);
      }
    }
    if constexpr (kScaled) {
      if (to.colwise.data) staged.store_transposed(to.colwise, out_corner, rows, cols);
      if (to.partial_sums.data) {
        store_column_sums(to.partial_sums.at(corner.row / Tiling::kRows, out_corner.col), sums, cols);
      }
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
