// The error model of attention for one score, one weight and one sum. `src/ops/attention/error/` derives every figure
// here, in the type or function of the same name.
#pragma once
#include "judge/ball.h"

namespace judge {

constexpr double kNegligible = 110.0, kRoundingVariance = 1.0 / 12.0;
constexpr double kWeightRoundings = 10.0, kDistanceRoundings = 3.0, kTopRoundings = 3.0;

TE_INLINE double variance_within(double bound) { return bound * bound * (1.0 / 9.0); }

struct Noisy {
  Ball ball;
  double noise;
};

struct Narrowing {
  double relative, least_step, vanishes, largest;

  TE_INLINE double step(double size) const {
    return size < vanishes ? 0.0 : greater(size * relative, least_step * (1.0 / kMeanStep));
  }
  TE_INLINE double variance(double size) const { return square(step(size)) * kRoundingVariance; }
  TE_INLINE double known_step(double size) const {
    const double binade = binade_of(size);
    return size < vanishes ? 0.0 : greater(step(greater(binade, vanishes)), binade * relative * (1.0 / kMeanStep));
  }
  TE_INLINE double loss(double size) const { return size < vanishes ? size : 0.0; }
  TE_INLINE double rounded_radius(double size, double radius) const {
    return radius + loss(size) + lesser(radius, least_step);
  }

  TE_INLINE Noisy stored(Noisy part) const {
    const double size = size_of(part.ball.value) + part.noise;
    const Ball ball{part.ball.value, part.ball.radius + loss(size)};
    return {ball.undefined_if(size + ball.radius > largest),
            root(square(part.noise) + square(known_step(size)) * kRoundingVariance)};
  }
};

struct Draws {
  double count, typical;

  TE_INLINE Draws mixed(double part, double other) const {
    const double own = part < 1.0 ? square(1.0 - part) / count : 0.0;
    return {1.0 / (own + (part > 0.0 ? part * part / other : 0.0)), typical};
  }
};

// Sums over the magnitudes of the weights of one sum.
struct Terms {
  enum { kCount, kMass, kSquares, kSteps, kAlike, kPaired, kFields };
  double of[kFields];

  TE_INLINE void add(double weight, double before, const Narrowing& narrowing) {
    const double size = size_of(weight), step = narrowing.step(size);
    of[kCount] += size > 0.0 ? 1.0 : 0.0;
    of[kMass] += size, of[kSquares] += size * size, of[kSteps] += step;
    of[kAlike] += size_of(size - size_of(before)) < step / 16.0 ? size : 0.0;
    of[kPaired] += before != 0.0 ? size : 0.0;
  }

  TE_INLINE double coherence() const { return of[kPaired] > 0.0 ? of[kAlike] / of[kPaired] : 0.0; }
  TE_INLINE double relative_step() const { return of[kMass] > 0.0 ? of[kSteps] / of[kMass] : 0.0; }
  TE_INLINE double class_variance() const {
    return coherence() * (1.0 - coherence()) * square(relative_step()) * kRoundingVariance;
  }

  TE_INLINE Draws draws() const {
    if (of[kSquares] == 0.0) return {0.0, kMeanStep};
    const double effective = of[kMass] * of[kMass] / of[kSquares];
    const double bunched = lesser(exponential(2.0 * square(kPi / kLn2) * logarithm(effective / of[kCount])), 1.0);
    return {lesser(effective, 1.0 / coherence()), root(square(kMeanStep) + (1.0 - square(kMeanStep)) * bunched)};
  }
};

// The planes of some weighted sums. `shared` is null unless the weights share an error.
struct Sums {
  double *total, *size, *radius, *variance, *shared;

  // `repeats` is the part of the vectors' values that equal the one in the token before.
  TE_INLINE Noisy finish(i64 i, const Terms& terms, double repeats, const Accumulation& cores, double relative) const {
    const double sum = total[i], all = size[i], count = terms.of[Terms::kCount], common = shared ? shared[i] : 0.0;
    const double squares = lesser(variance[i] / (relative * relative * kRoundingVariance), all * all);
    const Dot dot{sum, all, squares, count * lesser(size_of(sum) / all, 1.0) + root(count)};
    const double of_additions = cores.radius(count, dot, {0.0, 0.0, terms.coherence()}, {0.0, 0.0, repeats});
    const double flat = terms.coherence() * terms.relative_step() / 2.0;
    const bool is_empty = all == 0.0 && radius[i] == 0.0 && variance[i] == 0.0;
    return {is_empty ? exact(0.0) : Ball{sum, of_additions + radius[i] + flat * size_of(sum)},
            root(variance[i] + common * common + terms.class_variance() * sum * sum)};
  }
};

// What differs from one query head to the next.
struct Head {
  // A product is off by at most `per_size` times the sum of its terms' magnitudes, and `shrinkage` times its own.
  double per_size, shrinkage, dp_per_size, dp_shrinkage;
  double alibi_slope, alibi_size;
  // Minus infinity if there is none.
  double sink;
  // Of `q`, `k`, `v` and `do`.
  double repeats[4];
};

// One score, with its product and that product's bound as they count after a soft cap.
struct Score {
  double value, product, bound;
  // Of the soft cap.
  double slope;
};

struct ScoreModel {
  double factor, storage;
  // Both are 0 without a soft cap.
  double cap, tanh_error;

  static TE_INLINE double tangent(double x) {
    const double size = size_of(x), s2 = size * size, decay = exponential(-2.0 * size);
    const double series = size * (1.0 + s2 * (-1.0 / 3 + s2 * (2.0 / 15 + s2 * (-17.0 / 315 + s2 * (62.0 / 2835)))));
    return with_sign(size < 0x1p-4 ? series : (1.0 - decay) / (1.0 + decay), x);
  }

  // `addend` is minus infinity for a hidden key.
  TE_INLINE Score score(const Head& head, double product, const double* sizes, double addend) const {
    if (cap == 0.0) return {times(product, factor) + addend, product, head.per_size * *sizes, 1.0};
    const double bound = head.per_size * *sizes, per_cap = size_of(factor) / cap,
                 capped = tangent(product * factor / cap);
    const double least = greater(size_of(product) * (1.0 - head.shrinkage - storage) - bound, 0.0);
    const double steepest = 1.0 - square(tangent(least * per_cap));
    const double passed =
        bound > kLargestF32 * kRoundoff / 2.0 ? infinity() : bound * steepest + tanh_error * size_of(capped) / per_cap;
    return {cap * capped + addend, product * steepest, passed, 1.0 - capped * capped};
  }

  // The relative error of a probability that is independent from key to key. It is negative if the key has no weight.
  TE_INLINE double random(const Head& head, const Score& score, double top) const {
    const double scaled = times(score.product, factor);
    const double roundings = 3.0 * size_of(scaled) + 2.0 * size_of(score.value) + 2.0 * head.alibi_size;
    const double stored = size_of(scaled) + (score.value == scaled ? 0.0 : size_of(score.value));
    const double error = score.bound * size_of(factor) + kRoundoff * roundings + storage * stored;
    return score.value + error > top - kNegligible ? error * (1.0 + error) : -1.0;
  }

  // The relative error that may have one sign for all keys.
  TE_INLINE double systematic(const Head& head, const Score& score, double p, double top, double mean_product) const {
    const double roundings = kWeightRoundings + kDistanceRoundings * (top - score.value) + kTopRoundings * size_of(top);
    return p > 0.0 ? kRoundoff * roundings + head.shrinkage * size_of(score.product * factor - mean_product) : 0.0;
  }
};

}  // namespace judge
