// An exact value with the distance that correct f32 arithmetic can stray from it. `src/budget/` derives every figure
// here, in the function of the same name.
//
// The device leaves NaNs and overflows to the CPU. It makes such a ball undefined, and no element that depends on one
// is cleared.
#pragma once
#include "judge/numbers.h"

namespace judge {

constexpr double kRoundoff = 0x1p-24, kTiny = 0x1p-126, kExactIntegers = 0x1p24;
constexpr double kSigmas = 6.0, kMeanStep = 0.7356;

struct Ball {
  double value, radius;

  TE_INLINE bool is_defined() const { return radius < infinity(); }
  TE_INLINE Ball undefined_if(bool condition) const { return {value, condition ? infinity() : radius}; }
  TE_INLINE double size() const { return lesser(size_of(value), 0x1p260); }
  TE_INLINE double least_size() const { return greater(size_of(value) - radius, 0.0); }
  TE_INLINE bool may_cross(double level) const { return radius > 0.0 && size_of(value - level) <= radius; }
  TE_INLINE double reach_above(double level) const { return radius - (level - value); }

  TE_INLINE Ball within_ulps(double ulps) const {
    const double largest = size() + radius;
    return {value, radius + 2.0 * kRoundoff * ulps * largest + lesser(largest, kTiny)};
  }

  TE_INLINE Ball rounded() const {
    return radius == 0.0 && is_integer(value) && size_of(value) < kExactIntegers ? *this : within_ulps(0.5);
  }

  // A function's result for this argument.
  TE_INLINE Ball giving(double result, double inherited) const {
    return Ball{result, is_finite(result) ? inherited : 0.0}.undefined_if(!is_defined());
  }
};

TE_INLINE Ball exact(double value) { return {value, 0.0}; }
TE_INLINE Ball undefined() { return {0.0, infinity()}; }
TE_INLINE double flush_loss(double value) { return size_of(value) < kTiny ? size_of(value) : 0.0; }

TE_INLINE Ball operator-(Ball x) { return {-x.value, x.radius}; }
TE_INLINE Ball operator+(Ball x, Ball y) { return Ball{x.value + y.value, x.radius + y.radius}.rounded(); }

TE_INLINE Ball unrounded_product(Ball x, Ball y) {
  return {times(x.value, y.value), x.size() * y.radius + (y.size() + y.radius) * x.radius};
}
TE_INLINE Ball operator*(Ball x, Ball y) { return unrounded_product(x, y).rounded(); }

TE_INLINE Ball operator/(Ball x, Ball y) {
  const double quotient = x.value / y.value, least = size_of(y.value) - y.radius;
  const double radius = is_finite(y.value) ? (x.radius + exact(quotient).size() * y.radius) / least : 0.0;
  return Ball{quotient, radius}.within_ulps(2.5).undefined_if(least <= 0.0 || !x.is_defined() || !y.is_defined());
}

// The radius of a sum of exact terms. `size` is the sum of their magnitudes, and `repeats` counts those that equal the
// one before.
TE_INLINE double sum_radius(double length, double total, double size, bool are_integers, double repeats) {
  if (are_integers && size < kExactIntegers) return 0.0;
  const double roundings = 2.0 * root(length) + repeats / 2.0;
  return size <= kLargestF32 ? roundings * kRoundoff * (size + size_of(total)) / 2.0 + lesser(size, length * kTiny)
                             : infinity();
}

// The products of two lines: their sum, the sums of their magnitudes and squares, and the positive less the negative.
struct Dot {
  double total, size, squares, surplus;
};

struct Line {
  double largest, all_integers, repeats;
};

// How the products may be added up. What a core loses by flushing subnormals is left out, which only narrows a bound.
struct Accumulation {
  // The matrix cores that truncate: the products in a step, and the smallest unit that is kept.
  struct Core {
    double products, quantum;
  };
  const Core* cores;
  i64 core_count;
  // Below this, every core adds integers exactly.
  double exact_below;
  // The products after which a core's sum moves to f32, at the latest, and the f32 roundings of each product.
  double run, roundings;

  TE_INLINE double truncation(double length, Core core, Dot dot, double equal) const {
    constexpr double kMeanBinade = 0.7213;
    length = greater(length, 1.0);
    const double part = greater(lesser(run, length), 1.0), total = size_of(dot.total);
    const double steps =
        (static_cast<u32>(part) + static_cast<u32>(core.products) - 1) / static_cast<u32>(core.products);
    const double partial = lesser((dot.size + total) / 2.0, total + 3.0 * root(dot.squares)),
                 loss = (1.0 + equal) / 2.0;
    const double of_sums = steps * loss * greater(core.quantum, 2.0 * kRoundoff) * partial;
    const double mean_unit = core.quantum * kMeanBinade * partial * (1.0 - 1.0 / steps) / 2.0;
    const double of_surplus = part / length * size_of(dot.surplus) * loss * mean_unit;
    const double typical = root(total * total * (part / length / 3.0) + dot.squares / 2.0);
    return of_sums + of_surplus + kSigmas * root(part / 3.0) * core.quantum * kMeanBinade * typical;
  }

  TE_INLINE double radius(double length, Dot dot, Line a, Line b) const {
    const double equal = a.repeats * b.repeats;
    const double of_sum =
        sum_radius(length, dot.total, dot.size, a.all_integers * b.all_integers > 0.0, equal * length);
    if (of_sum == 0.0 && lesser(lesser(run, length) * a.largest * b.largest, dot.size) < exact_below) return 0.0;
    double on_cores = 0.0;
    for (int core = 0; core < core_count; ++core)
      on_cores = greater(on_cores, truncation(length, cores[core], dot, equal));
    return of_sum + roundings * kRoundoff * dot.size + on_cores;
  }
};

}  // namespace judge
