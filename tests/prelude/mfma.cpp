// Prints a line for each MFMA twin: its name, K, then the elements of A, B, C and D, lane by lane in register order.
#include "prelude/prelude.h"

extern "C" int printf(const char*, ...);

alignas(64) u8 board[64 * kExchangeBytes];

template <class T, int N>
void fill(T (&lanes)[64][N]) {
  static u32 state = 1;
  for (auto& lane : lanes) {
    for (T& item : lane) item = T::from(int((state = state * 1664525 + 1013904223) >> 29) - 3);
    for (T& item : lane) printf(" %g", item.to_float());
  }
}

template <class Registers, class A, class B, class Instruction>
void probe(const char* name, Instruction instruction) {
  constexpr int kInLane = sizeof(Registers) / sizeof(A);
  A a[64][kInLane];
  B b[64][kInLane];
  f32 c[64][4];
  printf("%s %d", name, 4 * kInLane);
  fill(a), fill(b), fill(c);
  // The first pass puts every lane's operands on the board.
  for (int turn = 0; turn < 128; ++turn) {
    const int lane = threadIdx.x = turn % 64;
    const MfmaSums d = instruction(__builtin_bit_cast(Registers, a[lane]), __builtin_bit_cast(Registers, b[lane]),
                                   __builtin_bit_cast(MfmaSums, c[lane]), "", 0);
    if (turn >= 64) printf(" %g %g %g %g", d[0], d[1], d[2], d[3]);
  }
  printf("\n");
}

int main() {
  te_machine.exchange = [](const void* mine, u32 bytes, const char*, int) -> const u8* {
    return __builtin_memcpy(board + threadIdx.x * kExchangeBytes, mine, bytes), board;
  };
#define PROBE(name, Registers, A, B) probe<Registers, A, B>(#name, twin::mfma_f32_##name<Registers>)
  PROBE(16x16x4f32, u32, f32, f32);
  PROBE(16x16x8_xf32, u64, tf32, tf32);
  PROBE(16x16x16f16, u64, f16, f16);
  PROBE(16x16x16bf16_1k, u64, bf16, bf16);
  PROBE(16x16x32_fp8_fp8, u64, E4M3, E4M3);
  PROBE(16x16x32_fp8_bf8, u64, E4M3, E5M2);
  PROBE(16x16x32_bf8_fp8, u64, E5M2, E4M3);
  PROBE(16x16x32_bf8_bf8, u64, E5M2, E5M2);
}
