// Hopper's `wgmma`, by which four neighbouring warps multiply 64 lines of a with lines of b, 32 bytes deep along k.
//
// Each warp holds 16 of the lines, as fragments. b lies in a SwizzledTile, and is named by a descriptor. An operand is
// k-major if k runs along the tile's rows. All 128 threads must take part, in `begin`, steps, `commit` and `end`.
#pragma once
#include "prelude/fragment.h"

constexpr int kWarpgroupThreads = 128, kWarpgroupLines = 64;

// The first line of this thread's warpgroup, among those of the block.
TE_INLINE int warpgroup_line() {
  const int line = threadIdx.x / kWarpgroupThreads * kWarpgroupLines;
#ifdef TE_TARGET_CUDA
  // This tells the compiler that a warp has one value, so descriptors are worked out in the registers that `wgmma`
  // reads.
  return __shfl_sync(0xffffffffu, line, 0);
#else
  return line;
#endif
}

template <class T>
constexpr bool kHasWarpgroupStep =
#ifdef TE_HAS_WGMMA
    kSame<T, f16> || kSame<T, bf16>;
#else
    false;
#endif

// FP8 operands must both lie in tiles, and be k-major.
template <class T>
constexpr bool kHasWarpgroupFp8Step = kHasWarpgroupStep<bf16> && kHasFp8Step<T>;

template <class A, class B = A>
struct Warpgroup;

#if defined(TE_HAS_WGMMA) && defined(TE_TARGET_EMU)
#include "prelude/wgmma_twin.h"
#elif defined(TE_HAS_WGMMA)

#define TE_EIGHT_COLS(c, item) \
  "+f"(c.at[0][item]), "+f"(c.at[0][item + 1]), "+f"(c.at[1][item]), "+f"(c.at[1][item + 1])
#define TE_FRAGMENT(c) TE_EIGHT_COLS(c, 0), TE_EIGHT_COLS(c, 2)
#define TE_FOUR_FRAGMENTS(c) TE_FRAGMENT((c)[0]), TE_FRAGMENT((c)[1]), TE_FRAGMENT((c)[2]), TE_FRAGMENT((c)[3])
#define TE_FIRST_32                                                        \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TE_SECOND_32                                                                 \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TE_SECOND_64                                                                             \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "             \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// In `operands`, three ones say that the sums are added to, and that neither a nor b is negated.
#define TE_WGMMA(shape, operands, ...)                                                            \
  if constexpr (kSame<A, f16>) {                                                                  \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " operands : __VA_ARGS__);   \
  } else {                                                                                        \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 " operands : __VA_ARGS__); \
  }
#define TE_WGMMA_FP8(types)                                                                            \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f32." types " {" TE_FIRST_32 ", " TE_SECOND_32 \
               "}, %64, %65, %66, 1, 1;"                                                               \
               : TE_FOUR_FRAGMENTS(sums), TE_FOUR_FRAGMENTS(sums + 4)                                  \
               : "l"(a), "l"(b), "n"(kAdds ? 1 : 0))

template <class A, class B>
struct Warpgroup {
  template <int N>
  static TE_INLINE void begin(FragmentSums (&sums)[N]) {
    pin(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }

  // Adds to 4 or 8 fragments, from 16 lines of b for each.
  template <bool kKMajorB, int N>
  static TE_INLINE void step(FragmentSums (&sums)[N], const Fragment<A>& a, u64 b) {
    static_assert(N == 4 || N == 8);
    const u32* words = reinterpret_cast<const u32*>(&a);
    if constexpr (N == 4) {
      TE_WGMMA("m64n64k16", "{" TE_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;",
               TE_FOUR_FRAGMENTS(sums) : "r"(words[0]), "r"(words[2]), "r"(words[1]), "r"(words[3]), "l"(b),
               "n"(kKMajorB ? 0 : 1))
    } else {
      TE_WGMMA("m64n128k16", "{" TE_FIRST_32 ", " TE_SECOND_32 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, %69;",
               TE_FOUR_FRAGMENTS(sums), TE_FOUR_FRAGMENTS(sums + 4) : "r"(words[0]), "r"(words[2]), "r"(words[1]),
               "r"(words[3]), "l"(b), "n"(kKMajorB ? 0 : 1))
    }
  }

  // Adds to 4, 8 or 16 fragments. Here a lies in a tile too.
  template <bool kKMajorA, bool kKMajorB, int N>
  static TE_INLINE void step(FragmentSums (&sums)[N], u64 a, u64 b) {
    static_assert(N == 4 || N == 8 || N == 16);
    constexpr int kTransposeA = !kKMajorA, kTransposeB = !kKMajorB;
    if constexpr (N == 4) {
      TE_WGMMA("m64n64k16", "{" TE_FIRST_32 "}, %32, %33, 1, 1, 1, %34, %35;", TE_FOUR_FRAGMENTS(sums) : "l"(a), "l"(b),
               "n"(kTransposeA), "n"(kTransposeB))
    } else if constexpr (N == 16) {
      TE_WGMMA("m64n256k16", "{" TE_FIRST_32 ", " TE_SECOND_32 ", " TE_SECOND_64 "}, %128, %129, 1, 1, 1, %130, %131;",
               TE_FOUR_FRAGMENTS(sums), TE_FOUR_FRAGMENTS(sums + 4), TE_FOUR_FRAGMENTS(sums + 8),
               TE_FOUR_FRAGMENTS(sums + 12) : "l"(a), "l"(b), "n"(kTransposeA), "n"(kTransposeB))
    } else {
      TE_WGMMA("m64n128k16", "{" TE_FIRST_32 ", " TE_SECOND_32 "}, %64, %65, 1, 1, 1, %66, %67;",
               TE_FOUR_FRAGMENTS(sums), TE_FOUR_FRAGMENTS(sums + 4) : "l"(a), "l"(b), "n"(kTransposeA),
               "n"(kTransposeB))
    }
  }

  // Without kAdds, the products replace the sums.
  template <bool kAdds>
  static TE_INLINE void fp8_step(FragmentSums (&sums)[8], u64 a, u64 b) {
    if constexpr (kSame<A, OwnE4m3> && kSame<B, OwnE4m3>) {
      TE_WGMMA_FP8("e4m3.e4m3");
    } else if constexpr (kSame<A, OwnE4m3>) {
      TE_WGMMA_FP8("e4m3.e5m2");
    } else if constexpr (kSame<B, OwnE4m3>) {
      TE_WGMMA_FP8("e5m2.e4m3");
    } else {
      TE_WGMMA_FP8("e5m2.e5m2");
    }
  }

  // Follows the last step. The steps run in the background, and the sums must be left alone, until `end`.
  static TE_INLINE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Waits for the steps of every commit but the last.
  static TE_INLINE void wait_for_earlier() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

  template <int N>
  static TE_INLINE void end(FragmentSums (&sums)[N]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
  }

 private:
  // The compiler takes a step to be over once it is issued. This keeps it from moving a use of the sums past here.
  template <int N>
  static TE_INLINE void pin(FragmentSums (&sums)[N]) {
    TE_UNROLL
    for (FragmentSums& fragment : sums) asm volatile("" : TE_FRAGMENT(fragment)::"memory");
  }
};

#endif
