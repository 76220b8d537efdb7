// The cast stage of the block recipes. It takes the same sources as CastTiles.
//
// A thread keeps an 8x8 patch in registers, so the column-wise copy is the same work on the patch turned over.
#pragma once

#include "common/groups.h"
#include "common/nvfp4.h"
#include "common/scales.h"
#include "common/tiles.h"

template <class Out, class Blocks>
struct BlockCopy {
  Matrix<Out> data;
  typename Blocks::Scale* scales;
  // From one line of scales to the next, or 0 if they lie back to back.
  i64 scale_stride;
  // NVFP4's amax of each group.
  float* amax;
};

template <class Source, class Out, class Blocks>
struct CastBlocks {
  static constexpr int kSide = Tiling::kCols;
  static constexpr Geometry geometry{Tiling::kThreads, kSide, kSide};
  static constexpr bool kNvfp4 = kSame<Blocks, NvBlocks>;
  using Patch = float[kRun][kRun];

  struct Args {
    Source source;
    BlockCopy<Out, Blocks> copies[2];
    Matrix<float> partial_sums;
    int* layout_report;
    // Null unless the rounding is stochastic.
    const u64* rng_state;
    Extent extent;
    ScaleRule rule;
    ScaleLayout layout;
    int square;
    int hadamard;
    // Only raise the copies' amax, which NVFP4 needs beforehand.
    int measure;
  };

  // A thread's patch as one copy sees it.
  struct Place {
    // Within the tile.
    int line, along;
    // The tile's corner within the group's copy, and how much of the matrix is left from there.
    i64 first_line, first_along, lines_left, length_left;
  };

  static TE_INLINE void run(const Args& args) {
    const GroupTile tile = find_tile(args.extent, kSide, kSide);
    if (args.layout_report && blockIdx.x == 0 && threadIdx.x == 0) *args.layout_report = static_cast<int>(args.layout);
    const int row = Tiling::first_row() * kRun, col = Tiling::col();
    const i64 rows = tile.rows - tile.corner.row, cols = args.extent.cols - tile.corner.col;

    for (int part = 0; part < Source::kParts; ++part) {
      const i64 out_col = part * args.extent.cols + tile.corner.col;
      Patch patch;
      float sums[kRun] = {};
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const i64 count = row + i < rows ? cols - col : 0;
        if (count > 0)
          args.source.read(part, tile.first_row + tile.corner.row + row + i, tile.corner.col + col, count, patch[i]);
        TE_UNROLL
        for (int j = 0; j < kRun; ++j) {
          patch[i][j] = j < count ? patch[i][j] : 0.0f;
          sums[j] += patch[i][j];
          if constexpr (kSame<Blocks, MxBlocks>) patch[i][j] = Source::Input::from(patch[i][j]).to_float();
        }
      }
      if (args.partial_sums.data) store_column_sums(args.partial_sums.at(tile.corner.row / kSide, out_col), sums, cols);
      if (args.copies[0].data.data) cast_copy<0>(args, tile, patch, {row, col, tile.corner.row, out_col, rows, cols});
      if (args.copies[1].data.data) {
        Patch turned;
        TE_UNROLL
        for (int i = 0; i < kRun * kRun; ++i) turned[i / kRun][i % kRun] = patch[i % kRun][i / kRun];
        cast_copy<1>(args, tile, turned, {col, row, out_col, tile.corner.row, cols, rows});
      }
    }
  }

  // Where this group's scales of one copy start, and how they are laid out from there.
  template <int kCopy>
  static TE_INLINE i64 find_scales(const Args& args, const GroupTile& tile, ScaleIndex& index) {
    const i64 cols = args.extent.cols * Source::kParts;
    const int lines_share = args.square && !kNvfp4;
    i64 start = 0;
    for (int group = 0; group <= tile.group; ++group) {
      const i64 rows = group < tile.group ? args.extent.groups[group] : tile.rows;
      index = ScaleIndex::dense(args.layout, lines_share, ceil_div(kCopy ? rows : cols, Blocks::kLength));
      if (group < tile.group) start += index.size(kCopy ? cols : rows);
    }
    if (args.copies[kCopy].scale_stride) index.stride = args.copies[kCopy].scale_stride;
    return start;
  }

  // The amax of the block that each line of the patch lies in.
  static TE_INLINE void find_amaxes(const Patch& patch, const Place& place, bool square, float (&amax)[kRun]) {
    __shared__ float by_run[kSide / kRun][kSide + 1];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) by_run[place.along / kRun][place.line + i] = largest_magnitude(patch[i]);
    __syncthreads();
    const int first_run = place.along / Blocks::kLength * Blocks::kLength / kRun;
    const auto of_line = [&](int line) {
      float largest = 0.0f;
      for (int run = first_run; run < first_run + Blocks::kLength / kRun; ++run)
        largest = fmaxf(largest, by_run[run][line]);
      return largest;
    };
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) amax[i] = of_line(place.line + i);
    // The array is written again, below or for the next copy.
    __syncthreads();
    if (!square) return;

    by_run[place.along / kRun][place.line] = largest_magnitude(amax);
    __syncthreads();
    const int first_line = place.line / Blocks::kLength * Blocks::kLength;
    float largest = 0.0f;
    for (int line = first_line; line < first_line + Blocks::kLength; line += kRun) {
      largest = fmaxf(largest, by_run[place.along / kRun][line]);
    }
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) amax[i] = largest;
    __syncthreads();
  }

  // Sets the scale to store, and returns the one to apply.
  static TE_INLINE float choose_scale(const Args& args, float amax, float tensor_amax, typename Blocks::Scale& stored) {
    if constexpr (kNvfp4) {
      return nvfp4_scale(amax, tensor_amax, stored);
    } else if constexpr (kSame<Blocks, MxBlocks>) {
      stored = e8m0::at_least(amax * (1.0f / Out::kMax));
      return stored.inverse().to_float();
    } else {
      const float scale = args.rule.scale(amax, Out::kMax, Source::Input::kMax);
      stored = {1.0f / scale};
      return scale;
    }
  }

  template <int kCopy>
  static TE_INLINE void cast_copy(const Args& args, const GroupTile& tile, Patch& patch, const Place& place) {
    const BlockCopy<Out, Blocks>& copy = args.copies[kCopy];
    if constexpr (kNvfp4 && kCopy == 1) {
      if (args.hadamard) hadamard_transform<Tiling::kAcross>(patch);
    }
    float amax[kRun];
    find_amaxes(patch, place, args.square, amax);
    if constexpr (kNvfp4) {
      if (args.measure) return update_amax<Tiling::kThreads>(copy.amax + tile.group, largest_magnitude(amax));
    }

    ScaleIndex index;
    const i64 scales_start = find_scales<kCopy>(args, tile, index);
    const i64 along = place.first_along + place.along, count = place.length_left - place.along;
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (place.line + i >= place.lines_left || count <= 0) continue;
      const i64 line = place.first_line + place.line + i;
      typename Blocks::Scale stored;
      const float scale = choose_scale(args, amax[i], kNvfp4 ? copy.amax[tile.group] : 0.0f, stored);
      if (place.along % Blocks::kLength == 0 && (!index.lines_share || place.line + i == 0)) {
        copy.scales[scales_start + index.of(line, along / Blocks::kLength)] = stored;
      }

      const i64 out_row = line + (kCopy ? 0 : tile.first_row), out_col = along + (kCopy ? tile.first_row : 0);
      float values[kRun];
      TE_UNROLL
      for (int j = 0; j < kRun; ++j) values[j] = patch[i][j] * scale;
      if constexpr (kNvfp4) {
        const u64 counter = 2 * (out_row * (kCopy ? args.extent.rows : args.extent.cols) + out_col) + kCopy;
        if (args.rng_state) round_stochastically(values, args.rng_state, counter);
      }
      store(copy.data, out_row, out_col, values, count);
    }
  }
};
