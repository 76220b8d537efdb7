// AMD's 16x16 MFMA instructions as the step of mma.h. `emu` compiles this file too, on the twins in mfma_twin.h.
//
// An instruction leaves four rows of one column in a lane, and a step wants four columns of one row. So each takes
// b as its first operand, and gives the transposed product.
#pragma once

using MfmaSums = float __attribute__((vector_size(16)));

#ifdef TE_TARGET_EMU
#include "prelude/mfma_twin.h"
#define TE_INSTRUCTION(name, first, second, sums) twin::mfma_f32_##name(first, second, sums, file, line)
template <class T>
using MfmaOperand = Pack<u32, 2>;
#else
#define TE_INSTRUCTION(name, first, second, sums) __builtin_amdgcn_mfma_f32_##name(first, second, sums, 0, 0, 0)
// Two registers, as the type that the builtins for T want.
template <class T>
TE_INLINE auto mfma_operand() {
  if constexpr (kSame<T, f16>) {
    return (_Float16 __attribute__((vector_size(8)))){};
  } else if constexpr (kSame<T, bf16>) {
    return (short __attribute__((vector_size(8)))){};
  } else if constexpr (kSame<T, tf32>) {
    return (float __attribute__((vector_size(8)))){};
  } else {
    return i64{};
  }
}
template <class T>
using MfmaOperand = decltype(mfma_operand<T>());
#endif

template <class A, class B>
TE_INLINE void mma(float (&c)[4], const u32 (&a)[2], const u32 (&b)[2] TE_CALLER) {
  static_assert(sizeof(A) == 1 ? kHasFp8Step<A> && kHasFp8Step<B> : kSame<A, B>, "this arch has no such MFMA");
  const auto first = __builtin_bit_cast(MfmaOperand<B>, b);
  const auto second = __builtin_bit_cast(MfmaOperand<A>, a);
  MfmaSums sums = {c[0], c[1], c[2], c[3]};
  if constexpr (kSame<A, f16>) {
    sums = TE_INSTRUCTION(16x16x16f16, first, second, sums);
  } else if constexpr (kSame<A, bf16>) {
    sums = TE_INSTRUCTION(16x16x16bf16_1k, first, second, sums);
  } else if constexpr (kSame<A, tf32>) {
    sums = TE_INSTRUCTION(16x16x8_xf32, first, second, sums);
  } else if constexpr (kSame<A, f32>) {
    sums = TE_INSTRUCTION(16x16x4f32, __uint_as_float(b[0]), __uint_as_float(a[0]), sums);
    sums = TE_INSTRUCTION(16x16x4f32, __uint_as_float(b[1]), __uint_as_float(a[1]), sums);
  } else if constexpr (B::kE4m3 && A::kE4m3) {
    sums = TE_INSTRUCTION(16x16x32_fp8_fp8, first, second, sums);
  } else if constexpr (B::kE4m3) {
    sums = TE_INSTRUCTION(16x16x32_fp8_bf8, first, second, sums);
  } else if constexpr (A::kE4m3) {
    sums = TE_INSTRUCTION(16x16x32_bf8_fp8, first, second, sums);
  } else {
    sums = TE_INSTRUCTION(16x16x32_bf8_bf8, first, second, sums);
  }
  TE_UNROLL
  for (int item = 0; item < 4; ++item) c[item] = sums[item];
}
