// The step of mma.h for an arch whose matrix cores are not known: shuffles, and ordinary f32 arithmetic.
#pragma once

// The elements of a word that another lane of the same step holds.
template <class T>
TE_INLINE Pack<T, 4 / sizeof(T)> word_of_lane(u32 mine, int lane TE_CALLER) {
  const float theirs = shuffle_xor(__uint_as_float(mine), threadIdx.x % Step::kLanes ^ lane TE_FOR_CALLER);
  return __builtin_bit_cast(Pack<T, 4 / sizeof(T)>, theirs);
}

template <class A, class B>
TE_INLINE void mma(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2] TE_CALLER) {
  TE_ROLLED
  for (int word = 0; word < 8; ++word) {
    const int part = word % 4, own_line = 4 * Step::line() + part;
    const u32 column = word < 4 ? b[0] : b[1];
    const Pack<A, 4 / sizeof(A)> rows[2] = {word_of_lane<A>(word < 4 ? a[0] : a[2], own_line TE_FOR_CALLER),
                                            word_of_lane<A>(word < 4 ? a[1] : a[3], own_line TE_FOR_CALLER)};
    const Pack<B, 4 / sizeof(B)> cols[2] = {word_of_lane<B>(column, 4 * Step::col(0) + part TE_FOR_CALLER),
                                            word_of_lane<B>(column, 4 * Step::col(1) + part TE_FOR_CALLER)};
    TE_UNROLL
    for (int product = 0; product < 16 / sizeof(A); ++product) {
      const int item = product % 4, k = product / 4;
      c[item] += rows[item / 2].item[k].to_float() * cols[item % 2].item[k].to_float();
    }
  }
}
