// Prints each function's largest error in ULP against libm's f64, over the edge cases and every argv[1]-th f32.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
#define TE_INLINE inline
#include "prelude/elementary.h"

double ulps(float got, double exact) {
  const float rounded = exact;
  if (std::isnan(exact) || std::isnan(got)) return std::isnan(exact) == std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(exact)) return INFINITY;
  if (std::isinf(rounded) || exact == 0) return got == rounded ? 0 : INFINITY;
  return std::fabs(got - exact) / std::ldexp(1.0, std::fmax(std::ilogb(exact), -126) - 23);
}

void measure(const char* name, float (*ours)(float), double (*exact)(double), u32 stride) {
  double worst = 0;
  const auto at = [&](float x) { worst = std::fmax(worst, ulps(ours(x), exact(x))); };
  for (u64 bits = 0; bits >> 32 == 0; bits += stride) at(__builtin_bit_cast(float, u32(bits)));
  // Limits, the seams between branches, and an f32 that is within 2e-9 of a multiple of pi / 2.
  for (float x : {0.0f, 0x1p-13f, 0.5f, 1.0f, 4.0f, 88.72284f, 103.97208f, 128.0f, 0x1.f37c8ap95f, INFINITY, NAN}) {
    for (float near : {x, std::nextafter(x, 0.0f), std::nextafter(x, INFINITY)}) at(near), at(-near);
  }
  std::printf("%s %f\n", name, worst);
}

int main(int, char** argv) {
#define MEASURE(name) measure(#name "f", elementary::name##f, std::name, std::atoi(argv[1]))
  MEASURE(exp), MEASURE(exp2), MEASURE(log), MEASURE(log2), MEASURE(tanh), MEASURE(erf), MEASURE(sin), MEASURE(cos);
}
