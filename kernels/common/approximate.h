// Cheap forms of functions that memory-bound kernels need for every element. Either may flush subnormals.
#pragma once

#include "prelude/prelude.h"

// Right to 2 + 1.17|x| ULP, like CUDA's `__expf`.
TE_INLINE float quick_exp(float x) {
  x *= 1.44269504089f;
#ifdef TE_NATIVE_APPROXIMATIONS
  return native_exp2(x);
#else
  return exp2f(x);
#endif
}

// Right to 1 ULP.
TE_INLINE float quick_reciprocal(float x) {
#ifdef TE_NATIVE_APPROXIMATIONS
  return native_reciprocal(x);
#else
  return 1.0f / x;
#endif
}
