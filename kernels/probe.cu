// Single instructions of the matrix cores, for `te-check probe`. Each block computes one d = a . b + c.
#include "prelude/prelude.h"

struct Steps {
  // Each vector has the 32 bytes that one instruction takes along k.
  struct Step {
    u32 a[8], b[8];
    float c, d;
  }* steps;
};

// Every line of both operands is the same, so every element of the result is d.
template <class T>
struct WarpStep {
  static constexpr Geometry geometry{Step::kLanes};
  using Args = Steps;

  static TE_INLINE void run(const Steps& args) {
    Steps::Step& step = args.steps[blockIdx.x];
    u32 a[2 * Step::kHeldRows];
    TE_UNROLL
    for (int i = 0; i < 2 * Step::kHeldRows; ++i) a[i] = step.a[Step::word(i / Step::kHeldRows)];
    const u32 b[2] = {step.b[Step::word(0)], step.b[Step::word(1)]};
    float c[4] = {step.c, step.c, step.c, step.c};
    mma<T, T>(c, a, b);
    if (threadIdx.x == 0) step.d = c[0];
  }
};

// The same by `wgmma`, which is the only way to Hopper's FP8 core.
template <class T>
struct WarpgroupFp8Step {
  static constexpr Geometry geometry{128};
  using Args = Steps;

  static TE_INLINE void run(const Steps& args) {
    Steps::Step& step = args.steps[blockIdx.x];
#if defined(TE_TARGET_CUDA)
    // b is two blocks of 8 lines by 16 bytes, without a swizzle. The descriptor counts in units of 16 bytes.
    __shared__ __align__(128) u32 b[64];
    if (threadIdx.x < 64) b[threadIdx.x] = step.b[threadIdx.x / 32 * 4 + threadIdx.x % 4];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    const u64 descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) >> 4 | u64{8} << 16 | u64{8} << 32;
    const u32 low = step.a[Step::word(0)], high = step.a[Step::word(1)];
    float c[4] = {step.c, step.c, step.c, step.c};
#define TE_FP8_STEP(types)                                        \
  asm volatile(                                                   \
      "wgmma.fence.sync.aligned;\n"                               \
      "wgmma.mma_async.sync.aligned.m64n8k32.f32." types          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1;\n"       \
      "wgmma.commit_group.sync.aligned;\n"                        \
      "wgmma.wait_group.sync.aligned 0;"                          \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])            \
      : "r"(low), "r"(low), "r"(high), "r"(high), "l"(descriptor) \
      : "memory")
    if constexpr (T::kE4m3) {
      TE_FP8_STEP("e4m3.e4m3");
    } else {
      TE_FP8_STEP("e5m2.e5m2");
    }
    if (threadIdx.x == 0) step.d = c[0];
#elif defined(TE_TARGET_EMU)
    if (threadIdx.x > 0) return;
    float a[32], b[32];
    for (int k = 0; k < 32; ++k) {
      a[k] = reinterpret_cast<const T*>(step.a)[k].to_float();
      b[k] = reinterpret_cast<const T*>(step.b)[k].to_float();
    }
    step.d = core_sum<T, T>(a, b, 32, step.c, kIsBitAccurate<T> ? kCoreOf<T> : Core{32, 52, kNearest});
#endif
  }
};
