// A GEMM's tile on the steps of mma.h, for any arch and type. Each team of lanes that shares a step takes 4x4 of them.
#pragma once

#include "common/gemm_operands.h"

template <class A, class B, class Blocks, bool kTf32>
struct StepProduct : GemmTile {
  static constexpr int kCols = kTile, kRowSteps = 4, kColSteps = 4;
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
  static constexpr int kSharedBytes = 2 * sizeof(Stage), kResidentBlocks = 0, kPasses = kRowSteps;
  // Narrow inputs are summed in runs, each of which is scaled and added to a second accumulator.
  static constexpr bool kInRuns = sizeof(A) == 1;

  using Sums = float[kRowSteps][kColSteps][4];

  // Where this thread's sums lie in the tile.
  static TE_INLINE int team_row() { return threadIdx.x / 128 * 64; }
  static TE_INLINE int team_col() { return threadIdx.x / Step::kLanes % kTeamsAcross * kTeamCols; }
  static TE_INLINE int row_of(int i, int item) {
    return team_row() + 16 * i + Step::line() + item / Step::kHeldCols * 8;
  }
  static TE_INLINE int col_of(int j, int item) {
    return team_col() + Step::kCols * j + Step::part() * Step::kHeldCols + item % Step::kHeldCols;
  }

  // One step of 32 bytes along k. Parts of the tile that lie outside the matrix are skipped, by whole warps.
  static TE_INLINE void step(const Stage& stage, const GemmJob& job, int index, Sums& sums) {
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
  static TE_INLINE void end_run(const Operand<A, Blocks>& a, const Operand<B, Blocks>& b, const GemmJob& job, i64 k,
                                Sums& sums, Sums& totals) {
    constexpr int kRows = Step::kHeldRows, kHeld = Step::kHeldCols;
    float a_scale[kRowSteps][kRows], b_scale[kColSteps][kHeld];
    if constexpr (Blocks::kLength > 0) {
      static_assert(kRowSteps == kColSteps && kRows <= kHeld);
      TE_UNROLL
      for (int index = 0; index < kColSteps * kHeld; ++index) {
        const int i = index / kHeld, n = index % kHeld, row = row_of(i, n * kHeld), col = col_of(i, n);
        if (n < kRows) a_scale[i][n] = row < job.a.lines ? a.block_scales.at(job.a.line + row, k) : 0.0f;
        b_scale[i][n] = col < job.b.lines ? b.block_scales.at(job.b_scale_line + col, k) : 0.0f;
      }
    }
    TE_UNROLL
    for (int index = 0; index < kRowSteps * kColSteps * 4; ++index) {
      const int i = index / (4 * kColSteps), j = index / 4 % kColSteps, item = index % 4;
      if constexpr (Blocks::kLength > 0)
        sums[i][j][item] = sums[i][j][item] * a_scale[i][item / kHeld] * b_scale[j][item % kHeld];
      totals[i][j][item] += sums[i][j][item];
      sums[i][j][item] = 0.0f;
    }
  }

  static TE_INLINE void multiply(const Operand<A, Blocks>& a, const Operand<B, Blocks>& b, const GemmJob& job,
                                 Sums& totals) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared());
    const auto fill = [&](int stage, i64 done) {
      stages[stage].a.template fill<kThreads>(a, job.a, done);
      stages[stage].b.template fill<kThreads>(b, job.b, done);
    };
    const i64 depth = job.a.depth;
    const i64 run_mask = Blocks::kLength > 0 ? Blocks::kLength - 1 : job.split_accumulator ? 127 : -1;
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
        if (kInRuns && ((end & run_mask) == 0 || end >= depth)) end_run(a, b, job, end - kStepDepth, run, totals);
      }
    }
  }

  static TE_INLINE void put(Slab<kPasses>& slab, const Sums& sums, int pass) {
    TE_UNROLL
    for (int index = 0; index < kRowSteps * kColSteps * 4; ++index) {
      const int i = index / (4 * kColSteps), j = index / 4 % kColSteps, item = index % 4;
      if (i == pass)
        slab[team_row() / kPasses + Step::line() + item / Step::kHeldCols * 8][col_of(j, item)] = sums[i][j][item];
    }
  }
};
