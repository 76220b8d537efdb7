// The target layer for NVRTC. Each function but the optional `native_` ones has a twin in emu.h.
#pragma once

#define TE_INLINE __device__ __forceinline__
#define TE_UNROLL _Pragma("unroll")

#define TE_ENTRY(name, ...)                                                                   \
  using Entry = __VA_ARGS__;                                                                  \
  extern "C" {                                                                                \
  __device__ int te_description[] = TE_DESCRIBE(Entry);                                       \
  __global__ void __launch_bounds__(Entry::geometry.threads, Entry::geometry.resident_blocks) \
      name(const Entry::Args args) {                                                          \
    Entry::run(args);                                                                         \
  }                                                                                           \
  }

// Every lane of the warp must take part.
TE_INLINE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(0xffffffffu, value, mask); }

TE_INLINE u8* dynamic_shared() {
  // The swizzle of `wgmma` goes by the address, and repeats after this many bytes.
  extern __shared__ __align__(1024) u8 bytes[];
  return bytes;
}

// Of a place in dynamic shared memory, as instructions take it.
TE_INLINE u32 shared_address(const void* place) { return __cvta_generic_to_shared(place); }

// Single instructions, right to 2 ULP and to 1, which flush subnormals.
#define TE_NATIVE_APPROXIMATIONS
TE_INLINE float native_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

TE_INLINE float native_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

#if __CUDA_ARCH__ >= 900
// Both the address and the size are multiples of 16.
#define TE_NATIVE_PREFETCH
TE_INLINE void native_prefetch(const void* address, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}
#endif

#define TE_NATIVE_F16
TE_INLINE float native_from_f16(u16 code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}

TE_INLINE u16 native_to_f16(float value) {
  u16 code;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
  return code;
}

#if __CUDA_ARCH__ >= 800
#define TE_NATIVE_BF16
TE_INLINE u16 native_to_bf16(float value) {
  u16 code;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
  return code;
}

#define TE_NATIVE_16_BIT_PAIRS
TE_INLINE u32 native_to_bf16_pair(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TE_INLINE u32 native_to_f16_pair(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#ifdef TE_HAS_FP8
#define TE_NATIVE_OCP_FP8
TE_INLINE u16 native_to_e4m3_pair(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

TE_INLINE u16 native_to_e5m2_pair(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif
