// Cheap forms of functions that kernels need for every element. Each may flush subnormals.
#pragma once

#include "prelude/prelude.h"

// Right to 2 ULP.
TE_INLINE float quick_exp2(float x) {
#ifdef TE_NATIVE_APPROXIMATIONS
  return native_exp2(x);
#else
  return exp2f(x);
#endif
}

// Right to 2 + 1.17|x| ULP, like CUDA's `__expf`.
TE_INLINE float quick_exp(float x) { return quick_exp2(x * 1.44269504089f); }

// Right to 1 ULP.
TE_INLINE float quick_reciprocal(float x) {
#ifdef TE_NATIVE_APPROXIMATIONS
  return native_reciprocal(x);
#else
  return 1.0f / x;
#endif
}
