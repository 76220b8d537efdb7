// What `bench` holds other kernels against: moving bytes and nothing else, and multiplying and nothing else.
#include "prelude/prelude.h"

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
