// The steps of wgmma.h on the CPU. They read descriptors as hardware does, in the 128-byte swizzle alone.
//
// Like the twin of `mma.sync`, a step adds its products exactly and rounds once, unless it is to be bit-accurate. It is
// over when it returns, and needs only its own warp.
#pragma once

#define TE_UNCHECKED __attribute__((no_sanitize("undefined", "bounds-strict")))

template <class A, class B>
struct Warpgroup {
  template <int N>
  static void begin(FragmentSums (&)[N]) {}

  template <bool kKMajorB, int N>
  static void step(FragmentSums (&sums)[N], const Fragment<A>& a, u64 b TE_CALLER) {
    Held mine;
    for (int i = 0; i < 8; ++i) mine.at[i / 4][i % 4] = a.line[i / 4].item[i % 4].to_float();
    add_products(sums, N / 4, mine, {b, kKMajorB} TE_FOR_CALLER);
  }

  template <bool kKMajorA, bool kKMajorB, int N>
  static void step(FragmentSums (&sums)[N], u64 a, u64 b TE_CALLER) {
    const int first = threadIdx.x % kWarpgroupThreads / kWarp * kFragment;
    Held mine;
    for (int i = 0; i < 2 * kHeld; ++i) {
      mine.at[i / kHeld][i % kHeld] =
          Described<A>{a, kKMajorA}.at(first + FragmentLayout::line(i / kHeld), FragmentLayout::place(i % kHeld));
    }
    add_products(sums, N / 4, mine, {b, kKMajorB} TE_FOR_CALLER);
  }

  template <bool kAdds>
  static void fp8_step(FragmentSums (&sums)[8], u64 a, u64 b TE_CALLER) {
    for (FragmentSums& fragment : sums) fragment = kAdds ? fragment : FragmentSums{};
    step<true, true>(sums, a, b TE_FOR_CALLER);
  }

  static void commit() {}
  static void wait_for_earlier() {}

  template <int N>
  static void end(FragmentSums (&)[N]) {}

 private:
  static constexpr int kDepth = 32 / sizeof(A), kHeld = kDepth / 4;
  // What lanes pass b round in. bf16 holds every FP8 value.
  using Passed = Either<sizeof(B) == 1, bf16, f32>;

  // This lane's part of a.
  struct Held {
    float at[2][kHeld];
  };

  template <class T>
  struct Described {
    u64 bits;
    bool k_major;

    TE_UNCHECKED float at(u32 line, u32 k) const {
      const u32 start = (bits & 0x3fff) << 4, leading = (bits >> 16 & 0x3fff) << 4, stride = (bits >> 32 & 0x3fff) << 4;
      const u32 row = k_major ? line : k, in_row = k_major ? sizeof(T) * k : line % 64 * 2 + line / 64 * leading;
      const u32 address = start + row / 8 * stride + row % 8 * 128 + in_row;
      return reinterpret_cast<const T*>(dynamic_shared() + (address ^ (address >> 3 & 0x70)))->to_float();
    }
  };

  // Lanes decode two lines of b each, and pass them round, so b is taken in `parts` of 64 lines. Only `b.at`
  // touches what threads share, so the search for a race need not trace the rest.
  TE_UNTRACED TE_UNCHECKED static void add_products(FragmentSums* sums, int parts, const Held& mine,
                                                    Described<B> b TE_CALLER) {
    if (b.bits >> 62 != 1) __trap();
    using Two = double __attribute__((vector_size(16)));
    const int lane = threadIdx.x % kWarp;
    const Lanes<Held> held = exchange(mine, file, line);
    Two rows[kDepth];
    for (int k = 0; k < kDepth; ++k) {
      const Held& holder = held[lane / 4 * 4 + k % 8 / 2];
      rows[k] = Two{holder.at[0][k / 8 * 2 + k % 2], holder.at[1][k / 8 * 2 + k % 2]};
    }
    for (int part = 0; part < parts; ++part) {
      struct Pair {
        Passed at[kDepth][2];
      } pair;
      for (int k = 0; k < kDepth; ++k) {
        pair.at[k][0] = Passed::from(b.at(64 * part + 2 * lane, k));
        pair.at[k][1] = Passed::from(b.at(64 * part + 2 * lane + 1, k));
      }
      const Lanes<Pair> pairs = exchange(pair, file, line);
      for (int eight = 0; eight < 8; ++eight) {
        const Pair& cols = pairs[4 * eight + lane % 4];
        FragmentSums& fragment = sums[4 * part + eight / 2];
        float *upper = &fragment.at[0][eight % 2 * 2], *lower = &fragment.at[1][eight % 2 * 2];
        if constexpr (kIsBitAccurate<A>) {
          for (int item = 0; item < 4; ++item) {
            float row[kDepth], column[kDepth], &sum = (item < 2 ? upper : lower)[item % 2];
            for (int k = 0; k < kDepth; ++k) row[k] = rows[k][item / 2], column[k] = cols.at[k][item % 2].to_float();
            sum = core_sum<A, B>(row, column, kDepth, sum);
          }
          continue;
        }
        Two left = {upper[0], lower[0]}, right = {upper[1], lower[1]};
        for (int k = 0; k < kDepth; ++k) {
          left += rows[k] * double{cols.at[k][0].to_float()};
          right += rows[k] * double{cols.at[k][1].to_float()};
        }
        upper[0] = left[0], lower[0] = left[1], upper[1] = right[0], lower[1] = right[1];
      }
    }
  }
};
