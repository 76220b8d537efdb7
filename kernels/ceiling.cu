// What `bench` holds other kernels against: moving bytes and nothing else, and multiplying and nothing else.
#include "common/swizzled_tile.h"

template <class = void>
struct CopyOnly {
  using Run = Pack<u8, 16>;
  static constexpr int kThreads = 256, kRuns = 4;
  // A block copies `tile_cols` bytes, and the buffers hold whole blocks.
  static constexpr Geometry geometry{kThreads, 1, kThreads* kRuns * sizeof(Run)};

  struct Args {
    const Run* source;
    Run* target;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 first = static_cast<i64>(blockIdx.x) * kThreads * kRuns + threadIdx.x;
    Run runs[kRuns];
    TE_UNROLL
    for (int i = 0; i < kRuns; ++i) runs[i] = args.source[first + i * kThreads];
    TE_UNROLL
    for (int i = 0; i < kRuns; ++i) args.target[first + i * kThreads] = runs[i];
  }
};

// Products of T from registers, on the matrix cores if they take T.
template <class T>
struct MultiplyOnly {
  static constexpr bool kOnCores = kHasF32Step || !kSame<T, f32>;
  static constexpr int kThreads = 256, kChains = 8;
  // A block makes `tile_cols` products in each round.
  static constexpr Geometry geometry{kThreads, 1, kThreads* kChains * 4 * (kOnCores ? 32 / sizeof(T) : 1)};

  struct Args {
    float* sums;
    i64 rounds;
    // Unknown to the compiler, so that no product can be left out.
    u32 operand;
  };

  static TE_INLINE void run(const Args& args) {
    u32 a[2 * Step::kHeldRows];
    for (u32& word : a) word = args.operand;
    const u32 b[2] = {args.operand, args.operand};
    const float factor = __uint_as_float(args.operand);
    float chains[kChains][4];
    TE_UNROLL
    for (int i = 0; i < kChains * 4; ++i) chains[i / 4][i % 4] = i;
    for (i64 round = 0; round < args.rounds; ++round) {
      TE_UNROLL
      for (auto& sums : chains) {
        if constexpr (kOnCores) {
          mma<T, T>(sums, a, b);
        } else {
          TE_UNROLL
          for (float& sum : sums) sum = sum * factor + factor;
        }
      }
    }
    float total = 0;
    TE_UNROLL
    for (int i = 0; i < kChains * 4; ++i) total += chains[i / 4][i % 4];
    args.sums[blockIdx.x * kThreads + threadIdx.x] = total;
  }
};

// An arch with no FP8 cores takes FP8 as bf16.
template <bool kOwn = kHasFp8Step<OwnE4m3>>
struct MultiplyOnlyFp8 : MultiplyOnly<OwnE4m3> {};
template <>
struct MultiplyOnlyFp8<false> : MultiplyOnly<bf16> {};

// The same on `wgmma`, which alone reaches Hopper's peak. The operands are zeros, which draw the least power, so the
// clock is no slower than under any other product.
template <class T>
struct MultiplyInWarpgroups {
  static constexpr int kThreads = 2 * kWarpgroupThreads, kCols = sizeof(T) == 1 ? 128 : 256, kDepth = 128 / sizeof(T);
  using Tile = SwizzledTile<T, kCols, kDepth>;
  static constexpr Geometry geometry{kThreads, 1, 2 * kWarpgroupLines* kCols* kDepth, sizeof(Tile)};
  using Args = MultiplyOnly<bf16>::Args;

  static TE_INLINE void run(const Args& args) {
    if constexpr (kHasWarpgroupStep<T> || kHasWarpgroupFp8Step<T>) {
      Tile& tile = *reinterpret_cast<Tile*>(dynamic_shared());
      Copies copies;
      tile.template fill<kThreads>(copies, nullptr, 0, 0, 0);
      copies.wait<0>();
      __syncthreads();
      FragmentSums sums[kCols / kFragment] = {};
      for (i64 round = 0; round < args.rounds; ++round) {
        Warpgroup<T>::begin(sums);
        TE_UNROLL
        for (int k = 0; k < kDepth; k += kDepth / 4) {
          if constexpr (sizeof(T) == 1) {
            Warpgroup<T>::template fp8_step<true>(sums, tile.describe(warpgroup_line(), k), tile.describe(0, k));
          } else {
            Warpgroup<T>::template step<true, true>(sums, tile.describe(warpgroup_line(), k), tile.describe(0, k));
          }
        }
        Warpgroup<T>::commit();
        Warpgroup<T>::wait_for_earlier();
      }
      Warpgroup<T>::end(sums);
      args.sums[blockIdx.x * kThreads + threadIdx.x] = sums[0].at[0][0];
    }
  }
};
