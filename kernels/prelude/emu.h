// The target layer for the CPU, where each GPU thread is a fiber. Each function here has a twin in cuda.h and hip.h.
#pragma once

#define __device__
#define __forceinline__ inline
#define __restrict__ __restrict
#define __align__(bytes) __attribute__((aligned(bytes)))
// Shared memory is all that lands in .bss, which the host measures, and poisons before each block.
#define __shared__ static
#define TE_INLINE inline
#define TE_UNROLL

struct Dim3 {
  u32 x, y, z;
};

// The host's side of this is `Machine` in src/backend/emu/machine.rs.
struct Machine {
  u32 abi;
  Dim3 thread, block, block_size, grid_size;
  u8* dynamic_shared;
  void (*barrier)(const char* file, int line);
  // Waits for the whole warp, then gives every lane's bytes, kExchangeBytes apart.
  const u8* (*exchange)(const void* mine, u32 bytes, const char* file, int line);
  // Ends the launch because of a bad access.
  void (*stop)(const char* what, const char* file, int line);
  void (*trace)(const void* address, u64 bytes, bool writes, const void* instruction);
};
constexpr u32 kMachineAbi = 1;
constexpr int kExchangeBytes = 128;

#define TE_EXPORT extern "C" __attribute__((visibility("default")))

TE_EXPORT Machine te_machine;
Machine te_machine = {kMachineAbi};

#include "prelude/emu_checks.h"

#define threadIdx (te_machine.thread)
#define blockIdx (te_machine.block)
#define blockDim (te_machine.block_size)
#define gridDim (te_machine.grid_size)

extern "C" u8 __bss_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

#define TE_ENTRY(name, ...)                                     \
  using Entry = __VA_ARGS__;                                    \
  TE_EXPORT const int te_description[] = TE_DESCRIBE(Entry);    \
  TE_EXPORT u8* const te_static_shared[] = {__bss_start, _end}; \
  TE_EXPORT void te_run(const Entry::Args* args) { Entry::run(Entry::Args(*args)); }

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  te_machine.barrier(file, line);
}

// What every lane of a warp put in. It stays valid until this lane's next exchange.
template <class T>
struct Lanes {
  const u8* bytes;
  const T& operator[](int lane) const { return *reinterpret_cast<const T*>(bytes + lane * kExchangeBytes); }
};

template <class T>
Lanes<T> exchange(const T& mine, const char* file, int line) {
  static_assert(sizeof(T) <= kExchangeBytes);
  return {te_machine.exchange(&mine, sizeof(T), file, line)};
}

inline float shuffle_xor(float value, int mask, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return exchange(value, file, line)[((threadIdx.x % kWarp) ^ mask) % kWarp];
}

inline u8* dynamic_shared() { return te_machine.dynamic_shared; }
inline u32 shared_address(const void* place) { return static_cast<const u8*>(place) - dynamic_shared(); }

// One fiber runs at a time, so a plain update is atomic.
template <class T>
TE_UNTRACED T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
TE_UNTRACED T atomicMax(T* address, T value) {
  const T old = *address;
  *address = old > value ? old : value;
  return old;
}

// The builtins of CUDA and HIP that kernels use.
inline void __trap() { __builtin_trap(); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
extern "C" float expf(float), exp2f(float), logf(float), log1pf(float), log2f(float), tanhf(float), erff(float);
extern "C" float sinf(float), cosf(float), floorf(float), rintf(float), fmaf(float, float, float);
