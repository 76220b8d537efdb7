// What hipRTC's built-in header and device library give, for a clang that has neither.
#pragma once

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define TE_INLINE __device__ __forceinline__

// Grids and blocks are one-dimensional.
struct Dim1 {
  u32 x;
};

#define threadIdx (Dim1{__builtin_amdgcn_workitem_id_x()})
#define blockIdx (Dim1{__builtin_amdgcn_workgroup_id_x()})
#define blockDim (Dim1{__builtin_amdgcn_workgroup_size_x()})
#define gridDim (Dim1{__builtin_amdgcn_grid_size_x() / blockDim.x})

TE_INLINE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T>
TE_INLINE T atomicAdd(T* address, T value) {
  return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class T>
TE_INLINE T atomicMax(T* address, T value) {
  return __hip_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

TE_INLINE u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
TE_INLINE float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
TE_INLINE float fabsf(float x) { return __builtin_fabsf(x); }
TE_INLINE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
TE_INLINE float fminf(float a, float b) { return __builtin_fminf(a, b); }
TE_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TE_INLINE float floorf(float x) { return __builtin_floorf(x); }
TE_INLINE float rintf(float x) { return __builtin_rintf(x); }
TE_INLINE float sqrtf(float x) { return __builtin_sqrtf(x); }
TE_INLINE float rsqrtf(float x) { return 1.0f / sqrtf(x); }

#include "prelude/elementary.h"
using elementary::cosf, elementary::sinf, elementary::tanhf;
using elementary::erff, elementary::exp2f, elementary::expf, elementary::log1pf, elementary::log2f, elementary::logf;
