// The 16x16 MFMA instructions on the CPU, by their builtins' names: D[i][j] = C[i][j] + the sum of A[i][k] * B[k][j].
//
// The layouts are those that AMD's matrix instruction calculator gives for CDNA 2 and 3. With n = K / 4:
//   A[i][k] is element k % n of lane 16 * (k / n) + i, counted from the low bits of the first register;
//   B[k][j] is element k % n of lane 16 * (k / n) + j;
//   C[i][j] and D[i][j] are register i % 4 of lane 16 * (i / 4) + j.
//
// For f32 a twin rounds after each product, as hardware does. For other types it adds the products exactly and
// rounds once, unless it is to be bit-accurate.
#pragma once

namespace twin {

template <class A, class B, int K, class Registers>
__attribute__((no_sanitize("undefined", "bounds-strict"))) MfmaSums mfma(Registers a, Registers b, MfmaSums c,
                                                                         const char* file, int line) {
  constexpr int kInLane = K / 4;
  static_assert(kWarp == 64 && sizeof(Registers) == kInLane * sizeof(A));
  struct Operands {
    float a[kInLane], b[kInLane];
  } mine;
  for (int n = 0; n < kInLane; ++n) {
    mine.a[n] = reinterpret_cast<const A*>(&a)[n].to_float();
    mine.b[n] = reinterpret_cast<const B*>(&b)[n].to_float();
  }
  const Lanes<Operands> lanes = exchange(mine, file, line);
  const int lane = threadIdx.x % 64, j = lane % 16;
  for (int index = 0; index < 4; ++index) {
    const int i = lane / 16 * 4 + index;
    if constexpr (kIsBitAccurate<A>) {
      float row[K], column[K];
      for (int k = 0; k < K; ++k) {
        row[k] = lanes[16 * (k / kInLane) + i].a[k % kInLane];
        column[k] = lanes[16 * (k / kInLane) + j].b[k % kInLane];
      }
      c[index] = core_sum<A, B>(row, column, K, c[index]);
      continue;
    }
    double sum = c[index];
    for (int group = 0; group < 4; ++group) {
      const Operands &row = lanes[16 * group + i], &column = lanes[16 * group + j];
      for (int n = 0; n < kInLane; ++n) sum += double{row.a[n]} * column.b[n];
      if (kSame<A, f32>) sum = static_cast<float>(sum);
    }
    c[index] = static_cast<float>(sum);
  }
  return c;
}

#define TE_TWIN(name, A, B, K)                                                                 \
  template <class Registers>                                                                   \
  MfmaSums mfma_f32_##name(Registers a, Registers b, MfmaSums c, const char* file, int line) { \
    return mfma<A, B, K>(a, b, c, file, line);                                                 \
  }

TE_TWIN(16x16x4f32, f32, f32, 4)
TE_TWIN(16x16x8_xf32, tf32, tf32, 8)
TE_TWIN(16x16x16f16, f16, f16, 16)
TE_TWIN(16x16x16bf16_1k, bf16, bf16, 16)
// One opcode means FNUZ on one arch and OCP on another.
TE_TWIN(16x16x32_fp8_fp8, OwnE4m3, OwnE4m3, 32)
TE_TWIN(16x16x32_fp8_bf8, OwnE4m3, OwnE5m2, 32)
TE_TWIN(16x16x32_bf8_fp8, OwnE5m2, OwnE4m3, 32)
TE_TWIN(16x16x32_bf8_bf8, OwnE5m2, OwnE5m2, 32)

}  // namespace twin
