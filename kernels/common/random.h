// Random bits that depend on a counter alone, and so not on the launch's geometry.
#pragma once
#include "prelude/prelude.h"

// MurmurHash3's finaliser.
TE_INLINE u64 mix_bits(u64 bits) {
  bits = (bits ^ bits >> 33) * 0xff51afd7ed558ccdull;
  bits = (bits ^ bits >> 33) * 0xc4ceb9fe1a85ec53ull;
  return bits ^ bits >> 33;
}

// `state` is a seed and an offset.
TE_INLINE u64 random_bits(const u64* state, u64 counter) { return mix_bits(mix_bits(state[0]) + state[1] + counter); }
