// NVIDIA's `mma.sync` as the step of mma.h, and its twin.
#pragma once

#if defined(TE_TARGET_CUDA)

template <class A, class B>
TE_INLINE void mma(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]);

#define TE_MMA(A, B, shape, types)                                                      \
  template <>                                                                           \
  TE_INLINE void mma<A, B>(float(&c)[4], const u32(&a)[4], const u32(&b)[2]) {          \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." types                        \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
  }

TE_MMA(tf32, tf32, "m16n8k8", "tf32.tf32")
TE_MMA(f16, f16, "m16n8k16", "f16.f16")
TE_MMA(bf16, bf16, "m16n8k16", "bf16.bf16")
#ifdef TE_HAS_FP8
TE_MMA(e4m3fn, e4m3fn, "m16n8k32", "e4m3.e4m3")
TE_MMA(e4m3fn, e5m2ocp, "m16n8k32", "e4m3.e5m2")
TE_MMA(e5m2ocp, e4m3fn, "m16n8k32", "e5m2.e4m3")
TE_MMA(e5m2ocp, e5m2ocp, "m16n8k32", "e5m2.e5m2")
#endif

#elif defined(TE_TARGET_EMU)

// The twin adds a step's products exactly and rounds once, unless it is to be bit-accurate.
template <class A, class B>
__attribute__((no_sanitize("undefined", "bounds-strict"))) void mma(float (&c)[4], const u32 (&a)[4],
                                                                    const u32 (&b)[2] TE_CALLER) {
  constexpr int kInWord = 4 / sizeof(A), kInLane = 2 * kInWord;
  struct Fragments {
    float row[2][kInLane], column[kInLane];
  } mine;
  for (int i = 0; i < kInLane; ++i) {
    const int word = i / kInWord, item = i % kInWord;
    mine.row[0][i] = reinterpret_cast<const A*>(&a[2 * word])[item].to_float();
    mine.row[1][i] = reinterpret_cast<const A*>(&a[2 * word + 1])[item].to_float();
    mine.column[i] = reinterpret_cast<const B*>(&b[word])[item].to_float();
  }
  const Lanes<Fragments> lanes = exchange(mine, file, line);
  const int lane = threadIdx.x % kWarp, first = lane / 32 * 32;
  if constexpr (kIsBitAccurate<A>) {
    for (int item = 0; item < 4; ++item) {
      float row[4 * kInLane], column[4 * kInLane];
      for (int k = 0; k < 4 * kInLane; ++k) {
        const int part = k / kInWord % 4, held = k / (4 * kInWord) * kInWord + k % kInWord;
        row[k] = lanes[lane / 4 * 4 + part].row[item / 2][held];
        column[k] = lanes[first + lane % 4 * 8 + item % 2 * 4 + part].column[held];
      }
      c[item] = mma_sync_sum<A, B>(row, column, 4 * kInLane, c[item]);
    }
    return;
  }
  double sums[4] = {c[0], c[1], c[2], c[3]};
  for (int t = 0; t < 4; ++t) {
    const Fragments &rows = lanes[lane / 4 * 4 + t], &left = lanes[first + lane % 4 * 8 + t],
                    &right = lanes[first + lane % 4 * 8 + 4 + t];
    for (int i = 0; i < kInLane; ++i) {
      sums[0] += double{rows.row[0][i]} * left.column[i];
      sums[1] += double{rows.row[0][i]} * right.column[i];
      sums[2] += double{rows.row[1][i]} * left.column[i];
      sums[3] += double{rows.row[1][i]} * right.column[i];
    }
  }
  for (int i = 0; i < 4; ++i) c[i] = static_cast<float>(sums[i]);
}

#endif
