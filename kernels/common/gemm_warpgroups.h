// A GEMM's tile on `wgmma`: each of two warpgroups takes 64 rows, and reads both operands as they are stored.
#pragma once

#include "common/gemm_operands.h"
#include "common/swizzled_tile.h"

template <class T>
struct WarpgroupProduct : GemmTile {
  // One stage is read while two are on their way. A second block keeps the cores busy while this one waits.
  static constexpr int kDepth = 64, kStages = 3, kResidentBlocks = 2;

  union Tile {
    SwizzledTile<T, kTile, kDepth> by_line;
    SwizzledTile<T, kDepth, kTile> by_k;

    TE_INLINE u64 describe(bool k_major, int line, int k) const {
      return k_major ? by_line.describe(line, k) : by_k.describe(k, line);
    }
  };
  struct Stage {
    Tile a, b;
  };
  static constexpr int kSharedBytes = kStages * sizeof(Stage), kPasses = 1;
  using Sums = FragmentSums[kTile / kFragment];

  // Walks an operand's window along k, a tile at a time.
  struct Feed {
    const T* corner;
    i64 stride;
    int lines;
    bool k_major;

    TE_INLINE Feed(const Operand<T, PerTensor>& operand, const Window& window)
        : corner(operand.k_major ? operand.matrix.at(window.line, window.k) : operand.matrix.at(window.k, window.line)),
          stride(operand.matrix.stride),
          lines(window.lines < kTile ? window.lines : kTile),
          k_major(operand.k_major) {}

    TE_INLINE void fill(Copies& copies, Tile& tile, int depth) {
      if (k_major) {
        tile.by_line.template fill<kThreads>(copies, corner, stride, lines, depth);
      } else {
        tile.by_k.template fill<kThreads>(copies, corner, stride, depth, lines);
      }
      corner += k_major ? kDepth : kDepth * stride;
    }
  };

  template <bool kKMajorA, bool kKMajorB>
  static TE_INLINE void start_steps(const Stage& stage, Sums& sums) {
    Warpgroup<T>::begin(sums);
    TE_UNROLL
    for (int k = 0; k < kDepth; k += kFragment) {
      Warpgroup<T>::template step<kKMajorA, kKMajorB>(sums, stage.a.describe(kKMajorA, warpgroup_line(), k),
                                                      stage.b.describe(kKMajorB, 0, k));
    }
    Warpgroup<T>::commit();
  }

  // The layouts are part of the instruction.
  static TE_INLINE void start_steps(const Stage& stage, bool k_major_a, bool k_major_b, Sums& sums) {
    if (k_major_a) return k_major_b ? start_steps<true, true>(stage, sums) : start_steps<true, false>(stage, sums);
    return k_major_b ? start_steps<false, true>(stage, sums) : start_steps<false, false>(stage, sums);
  }

  static TE_INLINE void multiply(const Operand<T, PerTensor>& a, const Operand<T, PerTensor>& b, const GemmJob& job,
                                 Sums& sums) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared());
    constexpr int kAhead = (kStages - 1) * kDepth;
    Feed feed_a(a, job.a), feed_b(b, job.b);
    Copies copies;
    int stage = 0;
    // The first turns only fill.
    for (i64 done = -kAhead; done < job.a.depth; done += kDepth) {
      Stage& last = stages[stage];
      stage = stage + 1 < kStages ? stage + 1 : 0;
      copies.wait<kStages - 2>();
      // This stage is full, and everyone has left the last.
      __syncthreads();
      if (done >= 0 && warpgroup_line() < job.a.lines) start_steps(stages[stage], a.k_major, b.k_major, sums);
      if (const i64 left = job.a.depth - done - kAhead; left > 0) {
        const int depth = left < kDepth ? left : kDepth;
        feed_a.fill(copies, last.a, depth);
        feed_b.fill(copies, last.b, depth);
      }
      copies.commit();
      Warpgroup<T>::end(sums);
    }
  }

  static TE_INLINE void put(Slab<kPasses>& slab, const Sums& sums, int) {
    const int first = threadIdx.x / kWarp * kFragment;
    for_each_item<kTile / kFragment>([&](int f, int line, int item) {
      slab[first + FragmentLayout::line(line)][f * kFragment + FragmentLayout::place(item)] = sums[f].at[line][item];
    });
  }
};
