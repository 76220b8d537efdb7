// A GEMM's operands, and their way into shared memory as lines along k.
#pragma once

#include "common/scales.h"

template <class T, class Blocks>
struct Operand {
  Matrix<const T> matrix;
  BlockScales<Blocks> block_scales;
  // A factor for each group, NVFP4's amax, or null.
  const float* tensor_scale;
  // Whether k runs along the stored rows.
  i64 k_major;

  // `index` is the group, or for NVFP4 by row the line.
  TE_INLINE float factor(i64 index) const {
    if (!tensor_scale) return 1.0f;
    if constexpr (Blocks::kNvfp4) return tensor_scale[index] / Blocks::range();
    return tensor_scale[index];
  }

  // With the block scales of one of the groups along k, if there are any. Their grids of `lines` lines lie back to
  // back.
  TE_INLINE Operand of_group(const i64* depths, int group, i64 lines) const {
    Operand own = *this;
    if (!depths) return own;
    for (int earlier = 0; earlier < group; ++earlier) own.block_scales.data += lines * Blocks::count(depths[earlier]);
    if (own.block_scales.index.stride == 0) own.block_scales.index.stride = Blocks::count(depths[group]);
    return own;
  }
};

// The part of an operand that one block multiplies, as stored coordinates and what is left from there.
struct Window {
  i64 line, k, lines, depth;
};

// One block's share of the work.
struct GemmJob {
  int group;
  Window a, b;
  // The corner of its tile in d, and its first line among the scales of b.
  i64 row, col, b_scale_line;
  bool split_accumulator;
};

// What the ways to multiply have in common. Each has `Sums`, which `multiply` adds to and `put` writes to a slab.
struct GemmTile {
  static constexpr int kThreads = 256, kTile = 128;

  // The sums of one pass, which takes every kPasses-th group of 16 rows.
  template <int kPasses, int kCols = kTile>
  using Slab = float[kTile / kPasses][kCols + 8];
};

// The type that the matrix cores get. What the arch has no instruction for is decoded to bf16, which holds
// every FP8 and FP4 value.
template <class T, bool kNativeFp8, bool kTf32>
TE_INLINE auto staged_type() {
  if constexpr (kTf32) {
    return tf32{};
  } else if constexpr (sizeof(T) > 1 || kNativeFp8) {
    return T{};
  } else {
    return bf16{};
  }
}

// kLines lines of kDepthBytes each. 16 bytes of padding keep the fragments' loads off each other's banks.
template <class Staged, int kLines, int kDepthBytes>
struct Panel {
  static constexpr int kDepth = kDepthBytes / sizeof(Staged);
  alignas(16) Staged item[kLines][kDepth + 16 / sizeof(Staged)];

  TE_INLINE u32 word(int line, int index) const { return reinterpret_cast<const u32*>(item[line])[index]; }

  template <class T>
  static TE_INLINE Pack<Staged, kRun> fetch(Matrix<const T> matrix, i64 row, i64 col, i64 count) {
    if (count <= 0) return {};
    if constexpr (kSame<T, Staged>) {
      return load_pack<kRun>(matrix.at(row, col), count);
    } else {
      float values[kRun];
      load(values, matrix, row, col, count);
      return narrow<Staged>(values);
    }
  }

  // Takes the window's elements from `done` on along k. What lies beyond the window becomes zero.
  template <int kThreads, class T, class Blocks>
  TE_INLINE void fill(const Operand<T, Blocks>& operand, const Window& window, i64 done) {
    for (int piece = threadIdx.x; piece < kLines * kDepth / kRun; piece += kThreads) {
      if (operand.k_major) {
        const int line = piece / (kDepth / kRun), k = piece % (kDepth / kRun) * kRun;
        const i64 count = line < window.lines ? window.depth - done - k : 0;
        *reinterpret_cast<Pack<Staged, kRun>*>(&item[line][k]) =
            fetch(operand.matrix, window.line + line, window.k + done + k, count);
      } else {
        const int line = piece / kDepth * kRun, k = piece % kDepth;
        const i64 count = done + k < window.depth ? window.lines - line : 0;
        const Pack<Staged, kRun> run = fetch(operand.matrix, window.k + done + k, window.line + line, count);
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) item[line + i][k] = run.item[i];
      }
    }
  }
};
