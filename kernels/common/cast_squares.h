// The cast of a plain matrix in 128x128 blocks. A tile is one block, so both copies have the same bytes, and a thread
// can keep its runs packed. That leaves room for twice as many blocks as CastBlocks has, whose arguments it takes.
#pragma once

#include "common/cast_blocks.h"

template <class In, class Out>
struct CastSquares {
  using General = CastBlocks<PlainSource<In>, Out, F32Blocks>;
  using Args = typename General::Args;
  static constexpr int kSide = General::kSide, kRuns = kSide / Tiling::kBands;
  static constexpr Geometry geometry{Tiling::kThreads, kSide, kSide, 0, sizeof(In) == 2 ? 4 : 2};

  template <int kCopy>
  static TE_INLINE void store_scale(const Args& args, const GroupTile& tile, f32 stored) {
    if (!args.copies[kCopy].data.data) return;
    ScaleIndex index;
    const i64 start = General::template find_scales<kCopy>(args, tile, index);
    const Corner corner = kCopy ? Corner{tile.corner.col, tile.corner.row} : tile.corner;
    args.copies[kCopy].scales[start + index.of(corner.row, corner.col / kSide)] = stored;
  }

  static TE_INLINE void run(const Args& args) {
    __shared__ StagedTile<Out, kSide> staged;
    if (is_skipped(args.noop)) return;
    const GroupTile tile = find_tile(args.extent, kSide, kSide);
    if (args.layout_report && blockIdx.x == 0 && threadIdx.x == 0) *args.layout_report = static_cast<int>(args.layout);
    const i64 rows = tile.rows - tile.corner.row, cols = args.extent.cols - tile.corner.col;
    if (rows <= 0 || cols <= 0) return;
    const Corner corner{tile.first_row + tile.corner.row, tile.corner.col};
    const int row = Tiling::first_row(), col = Tiling::col();

    Run<In> runs[kRuns] = {};
    fetch_runs(args.source, {corner.row + row, corner.col + col}, Tiling::kBands, rows - row, cols - col, runs);
    float amax = 0.0f, values[kRun];
    TE_UNROLL
    for (const Run<In>& run : runs) {
      run.widen(values);
      amax = fmaxf(amax, largest_magnitude(values));
    }
    f32 stored;
    const float scale = General::choose_scale(args, group_reduce<Max, Tiling::kThreads>(amax), 0.0f, stored);
    if (threadIdx.x == 0) store_scale<0>(args, tile, stored), store_scale<1>(args, tile, stored);

    TE_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = runs[k].value(i) * scale;
      staged.at(row + k * Tiling::kBands, col) = Run<Out>::from(values);
    }
    if (args.copies[0].data.data) staged.store(args.copies[0].data, corner, rows, cols);
    if (args.copies[1].data.data) staged.store_transposed(args.copies[1].data, corner, rows, cols);
  }
};
