// The steps of a formula that work on single elements: the twins of `smooth.rs`, `rounding.rs` and `discrete.rs` in
// `src/formula/`. A generated reader calls them.
#pragma once
#include "judge/element.h"
#include "judge/functions.h"

namespace judge {

// Where a step's own errors come from.
struct At {
  const Noise& noise;
  u32 place;
};

TE_INLINE Element input(double value) { return unsampled(exact(value).undefined_if(value != value)); }

// A number that a kernel uses as it is or rounded to f32.
TE_INLINE Element parameter(At at, double value) {
  Element element = input(value);
  if (size_of(value) <= kLargestF32)
    element.ball.radius = size_of(static_cast<float>(value) - value) + flush_loss(value);
  at.noise.add_arithmetic(element, at.place, element.ball.radius);
  return element;
}

// An infinity that comes from an infinite argument stays one, as a masked score does. Any other result beyond the range
// of f32 is left to the CPU.
TE_INLINE Ball settled(Ball result, Ball x, Ball y, bool is_product) {
  if (!(x.is_defined() && y.is_defined())) return undefined();
  if (size_of(result.value) < 0x1.ffffffp127 && result.is_defined()) return result;
  const bool is_inherited = size_of(result.value) == infinity() && !(is_finite(x.value) && is_finite(y.value));
  return is_inherited && !(is_product && (x.may_cross(0.0) || y.may_cross(0.0))) ? exact(result.value) : undefined();
}

// The result of a smooth function: `own` is the part of its radius that the function adds.
template <bool kIsProduct = false>
TE_INLINE Element smooth(At at, Ball ball, double own, const Element& a, float by_a, const Element& b, float by_b) {
  Element result = unsampled(ball);
  at.noise.add_arithmetic(result, at.place, own);
  TE_EACH_SAMPLE(k) result.samples[k] += (kIsProduct ? by_a + b.samples[k] : by_a) * a.samples[k] + by_b * b.samples[k];
  result.forget_samples_if_exact();
  return result;
}

TE_INLINE Element scaled(Ball ball, const Element& a, float slope) {
  Element result = unsampled(ball);
  TE_EACH_SAMPLE(k) result.samples[k] = slope * a.samples[k];
  return result;
}

TE_INLINE Element without_error(const Element& a) {
  return unsampled(exact(a.ball.value).undefined_if(!a.ball.is_defined()));
}
TE_INLINE Element negated(const Element& a) { return scaled(-a.ball, a, -1.0f); }
TE_INLINE Element magnitude(const Element& a) {
  return scaled({size_of(a.ball.value), a.ball.radius}, a, with_sign(1.0, a.ball.value));
}

TE_INLINE Element maximum(const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball;
  const double top = greater(x.value, y.value), by_x = x.reach_above(top), by_y = y.reach_above(top);
  const Ball ball = settled(x.giving(top, greater(by_x, by_y)), x, y, false);
  const double reach = by_y > by_x ? by_y : by_x;
  const float slope = reach > 0.0 ? lesser(reach / (by_y > by_x ? y.radius : x.radius), 1.0) : 0.0;
  Element result = unsampled(ball);
  TE_EACH_SAMPLE(k) result.samples[k] = slope * (by_y > by_x ? b.samples[k] : a.samples[k]);
  result.forget_samples_if_exact();
  return result;
}

TE_INLINE Element minimum(const Element& a, const Element& b) { return negated(maximum(negated(a), negated(b))); }

// What an addition or a multiplication adds to the radius of its unrounded result.
template <bool kOfIntegers>
TE_INLINE double rounding_of(Ball ball, bool is_lossless) {
  return kOfIntegers ? 0.0 : is_lossless ? flush_loss(ball.value) : ball.rounded().radius - ball.radius;
}

template <bool kOfIntegers>
TE_INLINE Element sum(At at, const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball, ball{x.value + y.value, x.radius + y.radius};
  const bool has_zero = (x.value == 0.0 && x.radius == 0.0) || (y.value == 0.0 && y.radius == 0.0);
  const double own = rounding_of<kOfIntegers>(ball, has_zero);
  return smooth(at, settled({ball.value, ball.radius + own}, x, y, false), own, a, 1.0f, b, 1.0f);
}

TE_INLINE bool is_power_of_two(Ball x) { return binade_of(x.value) == x.value && x.radius == 0.0; }

template <bool kOfIntegers>
TE_INLINE Element product(At at, const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball, ball = unrounded_product(x, y);
  const double own = rounding_of<kOfIntegers>(ball, is_power_of_two(x) || is_power_of_two(y));
  return smooth<true>(at, settled({ball.value, ball.radius + own}, x, y, true), own, a, y.value, b, x.value);
}

TE_INLINE Element quotient(At at, const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball, ball = x / y;
  const double by_x = with_sign(1.0 / (size_of(y.value) - y.radius), y.value);
  const double own = exact(ball.value).within_ulps(2.5).radius;
  return smooth(at, settled(ball, x, y, true).undefined_if(y.value == 0.0), own, a, by_x, b, -ball.value * by_x);
}

// The slope at which an argument's radius becomes what the result's radius gains from it.
TE_INLINE double secant(Ball argument, double radius, double own, double direction) {
  return argument.radius > 0.0 ? with_sign(greater(radius - own, 0.0) / argument.radius, direction) : 0.0;
}

template <class Function>
TE_INLINE Element unary(At at, const Element& a) {
  const Ball x = a.ball, ball = Function::of(x);
  const double own = Function::of(exact(x.value)).radius;
  Element result = scaled(settled(ball, x, x, false), a, secant(x, ball.radius, own, Function::direction(x.value)));
  at.noise.add_arithmetic(result, at.place, own);
  result.forget_samples_if_exact();
  return result;
}

template <class Function>
TE_INLINE Element power(At at, const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball, ball = Function::of(x, y);
  const double own = Function::of(exact(x.value), exact(y.value)).radius;
  const double by_x = secant(x, Function::of(x, exact(y.value)).radius, own, y.value * ball.value * x.value);
  const double by_y =
      secant(y, Function::of(exact(x.value), y).radius, own, Function::direction_by_exponent(x.value, ball.value));
  return smooth(at, settled(ball, x, y, true), own, a, by_x, b, by_y);
}

// An integer outside its type's range wraps around, which is left to the CPU.
TE_INLINE Element cast_to_integers(Element a, double least, double most) {
  a.ball = a.ball.undefined_if(!(least <= a.ball.value && a.ball.value < most + 1.0));
  return a;
}

TE_INLINE Element may_round(At at, Element a, Format format) {
  const Ball x = a.ball;
  if ((x.radius == 0.0 && format.round(x.value) == x.value) || !is_finite(x.value)) return a;
  const double size = size_of(x.value), epsilon = format.epsilon(), step = format.ulp(x.value);
  const double most = lesser(greater(epsilon * (size + x.radius), format.ulp(0.0)) / 2.0, size + x.radius);
  a.ball = Ball{x.value, x.radius + most}.undefined_if(size >= format.max + format.ulp(format.max) / 2.0);
  const double rms = lesser(greater(step, kMeanStep * epsilon * (size + x.radius / 4.0)) / 3.4641016151377544, most);
  at.noise.add_rounding(a, at.place, with_sign(rms, x.value), lesser(size / step, 2.0 / epsilon));
  return a;
}

TE_INLINE Element may_use_tf32(At at, Element a, Format tf32) {
  const Ball x = a.ball;
  const double own =
      (x.radius == 0.0 && tf32.round(x.value) == x.value) || !is_finite(x.value) ? 0.0 : tf32.ulp(x.value);
  a.ball.radius += own;
  at.noise.add_arithmetic(a, at.place, own);
  return a;
}

// Functions that jump at a threshold. A comparison takes the difference of its arguments.
TE_INLINE double whole_below(double x) {
  const double near = size_of(x) < 0x1p51 ? (x + kIntegerShifter) - kIntegerShifter : x;
  return near > x ? near - 1.0 : near;
}
struct Floor {
  static TE_INLINE double of(double x) { return whole_below(x); }
};
struct Trunc {
  static TE_INLINE double of(double x) { return with_sign(whole_below(size_of(x)), x); }
};
struct Round {
  static TE_INLINE double of(double x) { return size_of(x) < 0x1p51 ? (x + kIntegerShifter) - kIntegerShifter : x; }
};
struct Less {
  static TE_INLINE double of(double x) { return x < 0.0; }
};
struct LessEqual {
  static TE_INLINE double of(double x) { return x <= 0.0; }
};
struct Equal {
  static TE_INLINE double of(double x) { return x == 0.0; }
};

TE_INLINE Element difference(const Element& a, const Element& b) {
  const Ball x = a.ball, y = b.ball;
  Element result = unsampled({x.value == y.value ? 0.0 : x.value - y.value, x.radius + y.radius});
  TE_EACH_SAMPLE(k) result.samples[k] = a.samples[k] - b.samples[k];
  return result;
}

template <class Function>
TE_INLINE Element discrete(At at, const Element& a) {
  constexpr int kLeastCrossing = 2;
  const Ball x = a.narrowed();
  const double value = Function::of(x.value);
  if (!x.is_defined()) return unsampled(undefined());
  const double ends[3] = {x.value - x.radius, x.value + x.radius, x.may_cross(0.0) ? 0.0 : x.value};
  double jumps[3], radius = 0.0;
  TE_UNROLL
  for (int end = 0; end < 3; ++end) {
    jumps[end] = Function::of(ends[end]) - value;
    radius = greater(size_of(jumps[end]), radius);
  }
  bool has_errors = kSamples == 0;
  TE_EACH_SAMPLE(k) has_errors |= a.samples[k] != 0.0f;
  if (radius == 0.0 || !has_errors || !is_finite(x.value)) return unsampled(exact(value));
  Element result = unsampled(Ball{value, radius}.undefined_if(kSamples == 0));
  TE_EACH_SAMPLE(k) {
    result.samples[k] = Function::of(x.value + lesser(x.radius, greater<double>(-x.radius, a.samples[k]))) - value;
  }
  // Each side that too few samples have reached gets some more.
  u32 first = at.noise.bits(at.place);
  TE_UNROLL
  for (int end = 0; end < 3; ++end) {
    const float jump = jumps[end];
    if (jump == 0.0f) continue;
    int crossing = 0;
    TE_EACH_SAMPLE(k) crossing += result.samples[k] * jump > 0.0f;
    TE_EACH_SAMPLE(k) if (crossing < kLeastCrossing && (k - first) % 32 < kLeastCrossing) result.samples[k] = jump;
    first += kLeastCrossing;
  }
  return result;
}

// `b` where `condition` is not zero, and `c` elsewhere.
TE_INLINE Element select(const Element& condition, const Element& b, const Element& c) {
  const Ball truth = condition.ball;
  Element result = unsampled(truth.value != 0.0 ? b.ball : c.ball);
  TE_EACH_SAMPLE(k) result.samples[k] = truth.value != 0.0 ? b.samples[k] : c.samples[k];
  if (truth.radius == 0.0) return result;
  const Ball chosen = result.ball, other = truth.value != 0.0 ? c.ball : b.ball;
  const double distance = other.value == chosen.value ? 0.0 : other.value - chosen.value;
  if (kSamples == 0 || !(truth.is_defined() && is_finite(distance) && other.is_defined()))
    return unsampled(undefined());
  TE_EACH_SAMPLE(k) {
    const bool holds = truth.value + condition.samples[k] != 0.0;
    if (holds == (truth.value != 0.0)) continue;
    result.ball.radius = greater(size_of(distance) + other.radius, result.ball.radius);
    result.samples[k] = static_cast<float>(distance) + (holds ? b.samples[k] : c.samples[k]);
  }
  return result;
}

// The result of a function of two integers. One that is uncertain is left to the CPU.
TE_INLINE Element of_integers(const Element& a, const Element& b, double value) {
  return unsampled(exact(value).undefined_if(a.ball.radius + b.ball.radius != 0.0 || value != value));
}

TE_INLINE bool is_position(const Element& a, u64 len) {
  return a.ball.radius == 0.0 && a.ball.value >= 0.0 && a.ball.value < len;
}

}  // namespace judge
