// Matrix products, single and grouped. A block takes a 128x128 tile of d, and each team of lanes that
// shares a step of the matrix cores takes 4x4 steps of that.
#include "common/gemm_epilogue.h"
#include "common/gemm_operands.h"
#include "common/groups.h"

template <class A, class B, class D, class Side, class Blocks, bool kTf32>
struct Gemm {
  static constexpr int kThreads = 256, kTile = 128, kRowSteps = 4, kColSteps = 4;
  static constexpr int kTeamCols = kColSteps * Step::kCols, kTeamsAcross = kTile / kTeamCols;
  // FP8 cores keep too few bits for MXFP8, whose own instructions keep more.
  static constexpr bool kNativeFp8 = kHasFp8Step<A> && kHasFp8Step<B> && !kSame<Blocks, MxBlocks>;
  using StagedA = decltype(staged_type<A, kNativeFp8, kTf32>());
  using StagedB = decltype(staged_type<B, kNativeFp8, kTf32>());

  // Two stages, so that one is filled while the other is read. They are as deep as the arch has room for.
  static constexpr int kDepthBytes = TE_SHARED_BYTES >= 4 * kTile * (128 + 16) ? 128 : 64;
  struct Stage {
    Panel<StagedA, kTile, kDepthBytes> a;
    Panel<StagedB, kTile, kDepthBytes> b;
  };
  static constexpr int kDepth = kDepthBytes / sizeof(StagedA), kStepDepth = 32 / sizeof(StagedA);
  static constexpr Geometry geometry{kThreads, kTile, kTile, 2 * sizeof(Stage)};
  // Narrow inputs are summed in runs, each of which is scaled and added to a second accumulator.
  static constexpr bool kInRuns = sizeof(A) == 1;

  struct Args {
    Operand<A, Blocks> a;
    Operand<B, Blocks> b;
    Epilogue<D, Side> epilogue;
    // m and n, and the groups that divide m.
    Extent extent;
    i64 depth;
    // The groups that divide k, or null.
    const i64* depth_groups;
    int split_accumulator;
  };

  using Sums = float[kRowSteps][kColSteps][4];

  // One block's share of the work.
  struct Job {
    int group;
    Window a, b;
    // The corner of its tile in d, and its first line among the scales of b.
    i64 row, col, b_scale_line;
  };

  // Where this thread's sums lie in the tile.
  static TE_INLINE int team_row() { return threadIdx.x / 128 * 64; }
  static TE_INLINE int team_col() { return threadIdx.x / Step::kLanes % kTeamsAcross * kTeamCols; }
  static TE_INLINE int row_of(int i, int item) {
    return team_row() + 16 * i + Step::line() + item / Step::kHeldCols * 8;
  }
  static TE_INLINE int col_of(int j, int item) {
    return team_col() + Step::kCols * j + Step::part() * Step::kHeldCols + item % Step::kHeldCols;
  }

  static TE_INLINE Job find_job(const Args& args) {
    const i64 m = args.extent.rows, n = args.extent.cols;
    GroupTile tile = find_tile(args.extent, kTile, kTile);
    i64 k = 0, depth = args.depth, d_row = tile.first_row, b_copy = tile.group;
    if (args.depth_groups) {
      const i64 padded_rows = static_cast<i64>(tiles_along(m, kTile)) * kTile;
      tile.group = tile.corner.row / padded_rows;
      tile.corner.row %= padded_rows;
      for (int group = 0; group < tile.group; ++group) k += args.depth_groups[group];
      depth = args.depth_groups[tile.group];
      d_row = tile.group * m;
    }
    const Window a{tile.first_row + tile.corner.row, k, tile.rows - tile.corner.row, depth};
    Window b{tile.corner.col, k, n - tile.corner.col, depth};
    (args.b.k_major ? b.line : b.k) += b_copy * (args.b.k_major ? n : args.depth);
    return {tile.group, a, b, d_row + tile.corner.row, tile.corner.col, b_copy * n + tile.corner.col};
  }

  // One step of 32 bytes along k. Parts of the tile that lie outside the matrix are skipped, by whole warps.
  static TE_INLINE void step(const Stage& stage, const Job& job, int index, Sums& sums) {
    const int warp_col = threadIdx.x / kWarp * kWarp / Step::kLanes % kTeamsAcross * kTeamCols;
    const int words[2] = {8 * index + Step::word(0), 8 * index + Step::word(1)};
    TE_UNROLL
    for (int i = 0; i < kRowSteps; ++i) {
      if (team_row() + 16 * i >= job.a.lines) continue;
      const int row = row_of(i, 0);
      u32 a[2 * Step::kHeldRows];
      TE_UNROLL
      for (int n = 0; n < 2 * Step::kHeldRows; ++n)
        a[n] = stage.a.word(row + n % Step::kHeldRows * 8, words[n / Step::kHeldRows]);
      TE_UNROLL
      for (int j = 0; j < kColSteps; ++j) {
        if (warp_col + Step::kCols * j >= job.b.lines) continue;
        if constexpr (kSame<StagedA, f32> && !kHasF32Step) {
          TE_UNROLL
          for (int product = 0; product < 4 * kStepDepth; ++product) {
            const int item = product % 4, k = kStepDepth * index + product / 4;
            sums[i][j][item] += stage.a.item[row_of(i, item)][k].value * stage.b.item[col_of(j, item)][k].value;
          }
        } else {
          const int col = team_col() + Step::kCols * j + Step::line();
          mma<StagedA, StagedB>(sums[i][j], a, {stage.b.word(col, words[0]), stage.b.word(col, words[1])});
        }
      }
    }
  }

  // Moves the run that holds `k` into the totals.
  static TE_INLINE void end_run(const Args& args, const Job& job, i64 k, Sums& sums, Sums& totals) {
    constexpr int kRows = Step::kHeldRows, kCols = Step::kHeldCols;
    float a_scale[kRowSteps][kRows], b_scale[kColSteps][kCols];
    if constexpr (Blocks::kLength > 0) {
      static_assert(kRowSteps == kColSteps && kRows <= kCols);
      TE_UNROLL
      for (int index = 0; index < kColSteps * kCols; ++index) {
        const int i = index / kCols, n = index % kCols, row = row_of(i, n * kCols), col = col_of(i, n);
        if (n < kRows) a_scale[i][n] = row < job.a.lines ? args.a.block_scales.at(job.a.line + row, k) : 0.0f;
        b_scale[i][n] = col < job.b.lines ? args.b.block_scales.at(job.b_scale_line + col, k) : 0.0f;
      }
    }
    TE_UNROLL
    for (int index = 0; index < kRowSteps * kColSteps * 4; ++index) {
      const int i = index / (4 * kColSteps), j = index / 4 % kColSteps, item = index % 4;
      if constexpr (Blocks::kLength > 0)
        sums[i][j][item] = sums[i][j][item] * a_scale[i][item / kCols] * b_scale[j][item % kCols];
      totals[i][j][item] += sums[i][j][item];
      sums[i][j][item] = 0.0f;
    }
  }

  static TE_INLINE void multiply_tile(const Args& args, const Job& job, Sums& totals) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared());
    const auto fill = [&](int stage, i64 done) {
      stages[stage].a.template fill<kThreads>(args.a, job.a, done);
      stages[stage].b.template fill<kThreads>(args.b, job.b, done);
    };
    const i64 depth = job.a.depth;
    const i64 run_mask = Blocks::kLength > 0 ? Blocks::kLength - 1 : args.split_accumulator ? 127 : -1;
    Sums run = {};
    fill(0, 0);
    for (i64 done = 0; done < depth; done += kDepth) {
      const int stage = done / kDepth % 2;
      // This stage is full, and everyone has left the other.
      __syncthreads();
      if (done + kDepth < depth) fill(1 - stage, done + kDepth);
      for (int index = 0; index < kDepth / kStepDepth && done + index * kStepDepth < depth; ++index) {
        step(stages[stage], job, index, kInRuns ? run : totals);
        const i64 end = done + (index + 1) * kStepDepth;
        if (kInRuns && ((end & run_mask) == 0 || end >= depth)) end_run(args, job, end - kStepDepth, run, totals);
      }
    }
  }

  // The sums pass through shared memory, 32 rows at a time, so that threads write runs of neighbours.
  static TE_INLINE void write_tile(const Args& args, const Job& job, const Sums& totals) {
    using Slab = float[32][kTile + 8];
    static_assert(sizeof(Slab) <= 2 * sizeof(Stage));
    Slab& slab = *reinterpret_cast<Slab*>(dynamic_shared());
    const Epilogue<D, Side>& epilogue = args.epilogue;
    const float factor = epilogue.alpha * args.a.factor(job.group) * args.b.factor(job.group);
    float amax = 0.0f;
    for (int i = 0; i < kRowSteps && 16 * i < job.a.lines; ++i) {
      __syncthreads();
      TE_UNROLL
      for (int index = 0; index < kRowSteps * kColSteps * 4; ++index) {
        const int j = index / 4 % kColSteps, item = index % 4;
        if (index / (4 * kColSteps) != i) continue;
        slab[team_row() / 4 + Step::line() + item / Step::kHeldCols * 8][col_of(j, item)] =
            totals[index / (4 * kColSteps)][j][item];
      }
      __syncthreads();
      for (int piece = threadIdx.x; piece < 32 * kTile / kRun; piece += kThreads) {
        const int line = piece / (kTile / kRun), row = line / 16 * 64 + 16 * i + line % 16,
                  col = piece % (kTile / kRun) * kRun;
        if (row >= job.a.lines || col >= job.b.lines) continue;
        float values[kRun];
        load(values, reinterpret_cast<const f32*>(&slab[line][col]), kRun);
        amax = fmaxf(amax, epilogue.finish(values, factor, job.row + row, job.col + col, job.group * args.extent.cols,
                                           job.b.lines - col));
      }
    }
    if constexpr (sizeof(D) == 1) {
      update_amax<kThreads>(epilogue.amax, amax);
      if (blockIdx.x == 0 && threadIdx.x == 0) *epilogue.d_scale_inv = 1.0f / *epilogue.d_scale;
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Job job = find_job(args);
    Sums totals = {};
    multiply_tile(args, job, totals);
    write_tile(args, job, totals);
  }
};

// The bias gradient of a weight-gradient GEMM: a warp sums one line of a along k.
template <class A, class Side>
struct OperandSums {
  static constexpr Geometry geometry{256, 256 / kWarp};

  struct Args {
    Operand<A, PerTensor> a;
    Side* sums;
    i64 lines, depth;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 line = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kWarp;
    if (line >= args.lines) return;
    float sum = 0.0f;
    for (i64 k = threadIdx.x % kWarp; k < args.depth; k += kWarp) {
      sum += (args.a.k_major ? args.a.matrix.at(line, k) : args.a.matrix.at(k, line))->to_float();
    }
    sum = warp_reduce<Add>(sum);
    if (threadIdx.x % kWarp == 0) args.sums[line] = Side::from(sum * args.a.factor(0));
  }
};
