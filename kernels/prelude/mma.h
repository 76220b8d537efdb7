// One step of a matrix core: c[i][j] += the sum over k of a[i][k] * b[j][k], where k spans 32 bytes of the operand
// type. Every lane of the warp must take part.
//
//   template <class A, class B>
//   void mma(float (&c)[4], const u32 (&a)[2 * Step::kHeldRows], const u32 (&b)[2]);
//
// The arch's features choose the instruction: `mma` is NVIDIA's, and `mfma` AMD's. With neither, shuffles do the work.
#pragma once

// An f32 of which a matrix core reads only 10 fraction bits.
struct tf32 {
  u32 bits;

  static TE_INLINE tf32 from(float x) {
    const u32 nearest = __float_as_uint(x) + 0x1000;
    if (x != x) return {0x7fffffffu};
    return {is_finite(__uint_as_float(nearest)) ? nearest : __float_as_uint(x)};
  }
  TE_INLINE float to_float() const { return __uint_as_float(bits & 0xffffe000u); }
};

// Who holds what in a step. a has 16 lines, and b has kCols.
//
// A lane holds the 32-bit words `word(0)` and `word(1)` of a line along k: b[w] of line `line()`, and
// a[w * kHeldRows + r] of line `line() + 8 * r`. c[item] is column `col(item)` of row `line() + 8 * (item /
// kHeldCols)`.
struct Step {
#ifdef TE_HAS_MFMA
  static constexpr int kLanes = 64, kCols = 16;
  // How far apart the four lanes are that share a line.
  static constexpr int kPartStride = 16;
  static TE_INLINE int line() { return threadIdx.x % 16; }
  static TE_INLINE int word(int index) { return 2 * part() + index; }
#else
  static constexpr int kLanes = 32, kCols = 8;
  static constexpr int kPartStride = 1;
  static TE_INLINE int line() { return threadIdx.x % 32 / 4; }
  static TE_INLINE int word(int index) { return part() + 4 * index; }
#endif
  static constexpr int kHeldCols = kCols / 4, kHeldRows = 4 / kHeldCols;

  static TE_INLINE int part() { return threadIdx.x / kPartStride % 4; }
  static TE_INLINE int col(int item) { return part() * kHeldCols + item % kHeldCols; }
};

// The FP8 types that the arch's own instructions mean.
#ifdef TE_HAS_FNUZ
using OwnE4m3 = e4m3fnuz;
using OwnE5m2 = e5m2fnuz;
#else
using OwnE4m3 = e4m3fn;
using OwnE5m2 = e5m2ocp;
#endif

// Whether a step takes this FP8 type. It always takes f16 and bf16, and tf32 where the arch has that feature.
template <class T>
constexpr bool kHasFp8Step =
#if defined(TE_HAS_FP8) && (defined(TE_HAS_MMA) || defined(TE_HAS_MFMA))
    kSame<T, OwnE4m3> || kSame<T, OwnE5m2>;
#else
    false;
#endif

#ifdef TE_TARGET_EMU
#include "prelude/matrix_core.h"
#endif

#if defined(TE_HAS_MFMA)
constexpr bool kHasF32Step = true;
#include "prelude/mfma.h"
#elif defined(TE_HAS_MMA)
constexpr bool kHasF32Step = false;
#include "prelude/mma_sync.h"
#else
    constexpr bool kHasF32Step = false;
#include "prelude/mma_shuffled.h"
#endif
