// The target layer for AMD GPUs, under hipRTC or clang. Each function but the `native_` ones has a twin in emu.h.
#pragma once

#ifndef __HIPCC_RTC__
#include "prelude/hip_bare.h"
#endif

#define TE_INLINE __device__ __forceinline__
#define TE_UNROLL _Pragma("unroll")

#define TE_ENTRY(name, ...)                                                                                     \
  using Entry = __VA_ARGS__;                                                                                    \
  extern "C" {                                                                                                  \
  __device__ __attribute__((used)) int te_description[] = TE_DESCRIBE(Entry);                                   \
  __global__ void __launch_bounds__(Entry::geometry.threads) name(const Entry::Args args) { Entry::run(args); } \
  }

#define __trap __builtin_trap

// Every lane of the warp must take part. The instruction takes its source lane as a byte offset.
TE_INLINE float shuffle_xor(float value, int mask) {
  const int source = (threadIdx.x ^ mask) % kWarp;
  return __builtin_bit_cast(float, __builtin_amdgcn_ds_bpermute(4 * source, __builtin_bit_cast(int, value)));
}

TE_INLINE u8* dynamic_shared() {
  extern __shared__ __attribute__((aligned(16))) u8 bytes[];
  return bytes;
}

// bf16 and FP8 are converted by the code in formats.h, which is the code that `emu` runs.
#define TE_NATIVE_F16
TE_INLINE float native_from_f16(u16 code) { return __builtin_bit_cast(_Float16, code); }
TE_INLINE u16 native_to_f16(float value) { return __builtin_bit_cast(u16, static_cast<_Float16>(value)); }
