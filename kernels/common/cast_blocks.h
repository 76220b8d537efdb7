// The cast stage of the block recipes. It takes the same sources as CastTiles.
//
// A thread keeps an 8x8 patch in registers, so the column-wise copy is the same work on the patch turned over.
#pragma once

#include "common/groups.h"
#include "common/nvfp4.h"
#include "common/scales.h"
#include "common/source.h"
#include "common/staged_tile.h"

template <class Out, class Blocks>
struct BlockCopy {
  Matrix<Out> data;
  typename Blocks::Scale* scales;
  // From one line of scales to the next, or 0 if they lie back to back.
  i64 scale_stride;
  // NVFP4's amax of each group, or the amax of each line where the recipe goes by that.
  float* amax;
};

template <class Source, class Out, class Blocks>
struct CastBlocks {
  static constexpr int kSide = Tiling::kCols;
  static constexpr Geometry geometry{Tiling::kThreads, kSide, kSide, 0, 2};
  static constexpr bool kNvfp4 = Blocks::kNvfp4, kFp4 = kSame<Out, e2m1>;
  using Patch = float[kRun][kRun];

  struct Args {
    Source source;
    BlockCopy<Out, Blocks> copies[2];
    Matrix<float> partial_sums;
    const float* noop;
    int* layout_report;
    // Null unless the rounding is stochastic.
    const u64* rng_state;
    Extent extent;
    ScaleRule rule;
    ExponentRule exponent_rule;
    ScaleLayout layout;
    int square;
    int hadamard;
    // Only raise the copies' amax, which NVFP4 and the recipes by line need beforehand.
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
    if (is_skipped(args.noop)) return;
    const GroupTile tile = find_tile(args.extent, kSide, kSide);
    if (args.layout_report && blockIdx.x == 0 && threadIdx.x == 0) *args.layout_report = static_cast<int>(args.layout);
    const int row = Tiling::first_row() * kRun, col = Tiling::col();
    const i64 rows = tile.rows - tile.corner.row, cols = args.extent.cols - tile.corner.col;

    TE_ROLLED
    for (int part = 0; part < Source::kParts; ++part) {
      const i64 out_col = part * args.extent.cols + tile.corner.col;
      Patch patch;
      float sums[kRun] = {};
      read(args.source, part, {tile.first_row + tile.corner.row + row, tile.corner.col + col}, rows - row, cols - col,
           patch, sums);
      if (args.partial_sums.data) store_column_sums(args.partial_sums.at(tile.band, out_col), sums, cols);
      if (args.copies[0].data.data) cast_copy<0>(args, tile, patch, {row, col, tile.corner.row, out_col, rows, cols});
      if (args.copies[1].data.data) {
        Patch turned;
        TE_UNROLL
        for (int i = 0; i < kRun * kRun; ++i) turned[i / kRun][i % kRun] = patch[i % kRun][i / kRun];
        cast_copy<1>(args, tile, turned, {col, row, out_col, tile.corner.row, cols, rows});
      }
    }
  }

  // The matrix has `rows` and `cols` left from the patch's corner. Beyond them, the patch gets zeros.
  static TE_INLINE void read(const Source& source, int part, Corner corner, i64 rows, i64 cols, Patch& patch,
                             float (&sums)[kRun]) {
    typename Source::Fetched fetched[Source::kDepth];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (i % Source::kDepth == 0) fetch_runs(source, {corner.row + i, corner.col}, 1, rows - i, cols, fetched);
      const i64 count = i < rows && cols > 0 ? cols : 0;
      if (count > 0) source.evaluate(part, fetched[i % Source::kDepth], corner.col, count, patch[i]);
      clear_tail(patch[i], count);
      TE_UNROLL
      for (int j = 0; j < kRun; ++j) sums[j] += patch[i][j];
      if constexpr (Blocks::kMx) Run<typename Source::Input>::from(patch[i]).widen(patch[i]);
    }
  }

  // Where this group's scales of one copy start, and how they are laid out from there.
  template <int kCopy>
  static TE_INLINE i64 find_scales(const Args& args, const GroupTile& tile, ScaleIndex& index) {
    const i64 cols = args.extent.cols * Source::kParts;
    const int lines_share = args.square && kSame<Blocks, F32Blocks>;
    i64 start = 0;
    for (int group = 0; group <= tile.group; ++group) {
      const i64 rows = group < tile.group ? args.extent.groups[group] : tile.rows;
      index = ScaleIndex::dense(args.layout, lines_share, Blocks::count(kCopy ? rows : cols));
      if (group < tile.group) start += index.size(kCopy ? cols : rows);
    }
    if (args.copies[kCopy].scale_stride) index.stride = args.copies[kCopy].scale_stride;
    return start;
  }

  // The amax that the blocks of a line of the tile share.
  template <int kCopy>
  static TE_INLINE float* outer_amax(const Args& args, const GroupTile& tile, const Place& place, int line) {
    const i64 first = kCopy ? tile.group * args.extent.cols * Source::kParts : tile.first_row;
    return args.copies[kCopy].amax + (Blocks::kByLine ? first + place.first_line + line : tile.group);
  }

  // Sets the scale to store, and returns the one to apply.
  static TE_INLINE float choose_scale(const Args& args, float amax, float tensor_amax, typename Blocks::Scale& stored) {
    if constexpr (kNvfp4) {
      return nvfp4_scale<Blocks>(amax, tensor_amax, stored);
    } else if constexpr (Blocks::kMx) {
      stored = args.exponent_rule.scale(amax, Out::kMax);
      return stored.inverse().to_float();
    } else {
      const float scale = args.rule.scale(Blocks::kByLine ? tensor_amax : amax, Out::kMax, Source::Input::kMax);
      stored = {1.0f / scale};
      return scale;
    }
  }

  // Stores the scale of each block in the tile, and gives the one to apply to each line of the patch. A block's scale
  // is worked out once, by one thread.
  template <int kCopy>
  static TE_INLINE void share_scales(const Args& args, const GroupTile& tile, const Place& place,
                                     float (&amax_then_scale)[kRun]) {
    constexpr int kRunsInBlock = Blocks::kLength / kRun, kAlong = kSide / Blocks::kLength, kBlocks = kAlong * kSide;
    const BlockCopy<Out, Blocks>& copy = args.copies[kCopy];
    auto& by_run = board();
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) by_run[place.along / kRun][place.line + i] = amax_then_scale[i];
    ScaleIndex index;
    const i64 scales_start = find_scales<kCopy>(args, tile, index);
    __syncthreads();

    TE_ROLLED
    for (int first = 0; first < kBlocks; first += Tiling::kThreads) {
      // Neighbouring threads take the lines of a square, or else scales that lie side by side.
      const u32 number = first + threadIdx.x;
      const int line = args.square ? number % kSide : number / kAlong,
                block = args.square ? number / kSide : number % kAlong;
      float amax = 0.0f;
      TE_UNROLL
      for (int run = 0; run < kRunsInBlock; ++run) {
        if (number < kBlocks) amax = fmaxf(amax, by_run[block * kRunsInBlock + run][line]);
      }
      if (args.square) amax = group_reduce<Max, Tiling::kThreads>(amax, Blocks::kLength);
      if (number >= kBlocks || line >= place.lines_left || block * Blocks::kLength >= place.length_left) continue;
      typename Blocks::Scale stored;
      by_run[block * kRunsInBlock][line] = choose_scale(
          args, amax, kNvfp4 || Blocks::kByLine ? *outer_amax<kCopy>(args, tile, place, line) : 0.0f, stored);
      if ((!index.lines_share || line == 0) && (!Blocks::kOneForLine || place.first_along == 0)) {
        copy.scales[scales_start + index.of(place.first_line + line, place.first_along / Blocks::kLength + block)] =
            stored;
      }
    }
    __syncthreads();

    TE_UNROLL
    for (int i = 0; i < kRun; ++i)
      amax_then_scale[i] = by_run[place.along / Blocks::kLength * kRunsInBlock][place.line + i];
    // The array is written again, for the next copy.
    __syncthreads();
  }

  // A number for each run of each line. Both copies use it.
  static TE_INLINE auto& board() {
    __shared__ float by_run[kSide / kRun][kSide + 1];
    return by_run;
  }

  template <int kCopy>
  static TE_INLINE void cast_copy(const Args& args, const GroupTile& tile, Patch& patch, const Place& place) {
    // Threads that are neighbours have different lines of the column-wise copy, so that goes through shared memory.
    constexpr bool kStaged = kCopy == 1 && !kFp4;
    __shared__ StagedTile<Out, kStaged ? kSide : 1> staged;
    const BlockCopy<Out, Blocks>& copy = args.copies[kCopy];
    if constexpr (kNvfp4 && kCopy == 1) {
      if (args.hadamard) hadamard_transform<Tiling::kAcross>(patch);
    }
    float scales[kRun];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) scales[i] = largest_magnitude(patch[i]);
    if constexpr (Blocks::kByLine) {
      if (args.measure) {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) {
          if (place.line + i >= place.lines_left) break;
          atomicMax(reinterpret_cast<u32*>(outer_amax<kCopy>(args, tile, place, place.line + i)),
                    __float_as_uint(scales[i]));
        }
        return;
      }
    } else if constexpr (kNvfp4) {
      if (args.measure) return update_amax<Tiling::kThreads>(copy.amax + tile.group, largest_magnitude(scales));
    }
    share_scales<kCopy>(args, tile, place, scales);

    const Corner corner{place.first_line + (kCopy ? 0 : tile.first_row),
                        place.first_along + (kCopy ? tile.first_row : 0)};
    const i64 count = place.length_left - place.along;
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (place.line + i >= place.lines_left || count <= 0) break;
      const i64 out_row = corner.row + place.line + i, out_col = corner.col + place.along;
      float values[kRun];
      TE_UNROLL
      for (int j = 0; j < kRun; ++j) values[j] = patch[i][j] * scales[i];
      if constexpr (kFp4) {
        const u64 counter = 2 * (out_row * (kCopy ? args.extent.rows : args.extent.cols) + out_col) + kCopy;
        if (args.rng_state) round_stochastically(values, args.rng_state, counter);
        store(copy.data, out_row, out_col, values, count);
      } else if constexpr (kStaged) {
        staged.at(place.line + i, place.along) = Run<Out>::from(values);
      } else {
        store_run(copy.data.at(out_row, out_col), Run<Out>::from(values), count);
      }
    }
    if constexpr (kStaged) staged.store(copy.data, corner, place.lines_left, place.length_left);
  }
};
