// Compares every element of an output with its bound, and reports on each tile. It passes no verdict: the host decides
// which tiles the CPU judges again. `src/verdict/compare.rs` has the rules.
#include "judge/maps.h"
#include "judge/threads.h"

namespace judge {

// The tolerance that a suite adds to the derived bound.
struct Slack {
  double widen, atol, rtol, ulps;

  TE_INLINE double added(double value, double step) const {
    return atol + rtol * lesser(size_of(value), kLargestF32) + ulps * step;
  }
};

// Sums over the elements that count for the spread and the bias. Errors are in standard deviations.
struct NoiseSums {
  double elements, errors, squares, radii, chance;
  // The sums of each imagined kernel's errors, and of their squares.
  float imagined[2][kSamples > 0 ? kSamples : 1];
};

// A negative radius marks padding, which may hold anything.
struct Bound {
  Ball ball;
  double noise;
};

TE_INLINE double capped(double error) { return lesser(1e6, greater(-1e6, error)); }

// The bounds of a formula's output, with the statistics of `src/formula/statistics.rs`.
template <class Reader>
struct OfFormula {
  static TE_INLINE Bound read(const Words& words, u32 place, double got, Format format, Slack slack, NoiseSums& sums) {
    const Element element = Reader::read(words, place);
    const Ball narrowed = element.narrowed();
    const bool is_negligible = kSamples > 0 && size_of(narrowed.value) < 0x1p-20 * narrowed.radius;
    const Bound bound{{is_negligible ? 0.0 : narrowed.value, narrowed.radius}, 0.0};
    const double value = element.ball.value, rms = element.rms(), own_step = format.ulp(value);
    const double step = greater(own_step, rms / 1024.0);
    const bool is_noisy = kSamples > 0 && rms > own_step / 16.0 && rms < infinity() && step > kTiny;
    if (!is_noisy || !(size_of(value) + element.ball.radius < format.max)) return bound;

    const double per_deviation = with_sign(1.0 / root(rms * rms + step * step / 12.0), value);
    const double error =
        capped((got - value) * per_deviation / (slack.widen + slack.added(value, step) * size_of(per_deviation)));
    sums.elements += 1.0, sums.errors += error, sums.squares += error * error;
    const float between = (value - format.round(value)) / step, per_step = 1.0 / step, weight = step * per_deviation;
    TE_EACH_SAMPLE(k) {
      const float rounded = (nearest_whole(between + element.samples[k] * per_step) - between) * weight;
      sums.imagined[0][k] += rounded, sums.imagined[1][k] += rounded * rounded;
    }
    return bound;
  }
};

// Bounds that lie in memory, with the statistics of `src/verdict/noise.rs`. The words are the addresses of the values,
// the radii, the noise and each row's draws, and the width of a row. Without noise, its address is null.
struct OfNoisy {
  static TE_INLINE Bound read(const Words& words, u32 place, double got, Format format, Slack slack, NoiseSums& sums) {
    const double* const* planes = reinterpret_cast<const double* const*>(words.of);
    const Bound bound{{planes[0][place], planes[1][place]}, planes[2] ? planes[2][place] : 0.0};
    const double value = bound.ball.value, radius = bound.ball.radius;
    if (!(bound.noise > radius && radius >= 0.0)) return bound;

    const double* draws = planes[3] + 2 * (place / static_cast<u32>(words.of[4]));
    const double noise = draws[1] * bound.noise, step = format.ulp(value), uniform = step * step / 12.0;
    const double settled = exponential(-lesser(2.0 * square(kPi * noise / step), 60.0)),
                 rounding = format.round(value) - value;
    const double own = uniform + settled * greater(rounding * rounding - uniform, 0.0);
    const double per_sigma =
        1.0 / (root(noise * noise + radius * radius + own) * slack.widen + slack.added(value, step));
    const double away = with_sign(per_sigma, value), error = capped((got - value) * away);
    sums.elements += 1.0, sums.errors += error - settled * rounding * away, sums.squares += error * error;
    sums.radii += radius * per_sigma;
    sums.chance += 2.0 * (1.0 + square(square(noise * per_sigma)) * (1.0 / draws[0] - 1.0));
    return bound;
  }
};

struct TileFigures {
  // The largest part of its bound that an element needs in order to pass. It is infinite if the device cannot tell.
  float need;
  // The sum of the squared errors, in standard deviations.
  float squared_deviations;
};

// A group of 32 threads takes a tile.
template <class Bounds>
struct Compare : Strided {
  static constexpr int kLanes = 32;
  struct Args {
    Words words;
    const void* got;
    i64 got_stride;
    Format format;
    Slack slack;
    i64 rows, cols, tile_rows, tile_cols, tiles;
    // Null, or the tiles to take. Then the value and the reach of each of their elements go to `details`.
    const u64* listed;
    double* details;
    // The element at this place is taken to be `planted`.
    i64 planted_place;
    double planted;
    TileFigures* figures;
    // For each block, the counts of `Totals` in `src/device/survey.rs`.
    double* totals;
  };

  // How far `got` lies beyond all that rounds to it, as a part of the reach.
  static TE_INLINE double need(double got, double value, double reach, Format format) {
    if (!is_finite(got + value + reach) || size_of(value) + reach >= format.max)
      return got == value && reach == 0.0 ? 0.0 : infinity();
    if (got == format.round(value)) return 0.0;
    // Below a power of two, the step is half as large.
    const double along = from_bits(bits_of(value) ^ bits_of(got) & kSignBit);
    const double leeway = format.ulp(greater(lesser(along, size_of(got)), 0.0)) * (0.5 - 0x1p-27);
    return greater(lesser((size_of(got - value) - leeway) / reach, 1e6), 1e-30);
  }

  static TE_INLINE void run(const Args& args) {
    enum { kCompared, kPadding, kNonzero, kRejectingZero, kSquaredUlps };
    const Format format = args.format;
    const u32 across = ceil_div(args.cols, args.tile_cols), width = args.tile_cols, in_tile = args.tile_rows * width;
    double counts[5] = {};
    NoiseSums noise{};
    // All threads of a block make as many turns, because a warp may be wider than a group.
    for (i64 turn = first() / kThreads * (kThreads / kLanes); turn < args.tiles; turn += stride() / kLanes) {
      const i64 slot = turn + threadIdx.x / kLanes;
      const u32 tile = slot < args.tiles && args.listed ? args.listed[slot] : slot;
      const double squares_before = noise.squares;
      double most = 0.0;
      TE_ROLLED
      for (u32 i = threadIdx.x % kLanes; i < in_tile && slot < args.tiles; i += kLanes) {
        const i64 row = tile / across * args.tile_rows + i / width, col = tile % across * args.tile_cols + i % width;
        if (row >= args.rows || col >= args.cols) continue;
        const i64 place = row * args.cols + col;
        const double got =
            place == args.planted_place ? args.planted : format.load(args.got, row * args.got_stride + col);
        const Bound bound = Bounds::read(args.words, place, got, format, args.slack, noise);
        const double value = bound.ball.value, radius = bound.ball.radius;
        const double reach =
            (radius + kSigmas * bound.noise) * args.slack.widen + args.slack.added(value, format.ulp(value));
        if (args.listed) {
          args.details[2 * (slot * in_tile + i)] = value;
          args.details[2 * (slot * in_tile + i) + 1] = radius < 0.0 ? infinity() : radius + kSigmas * bound.noise;
        }
        counts[kCompared] += 1.0;
        if (radius < 0.0) {
          counts[kPadding] += 1.0;
          continue;
        }
        most = greater(need(got, value, reach, format), most);
        counts[kNonzero] += size_of(value) > 0x1p-29 * (radius + bound.noise);
        if (!is_finite(value)) continue;
        counts[kRejectingZero] += format.round(value - reach) > 0.0 || format.round(value + reach) < 0.0;
        counts[kSquaredUlps] += square(lesser(size_of(got - value) / format.ulp(greater(radius, size_of(value))), 1e6));
      }
      const float tile_need = warp_reduce<Max, kLanes>(static_cast<float>(most));
      const float squares = warp_reduce<Add, kLanes>(static_cast<float>(noise.squares - squares_before));
      if (threadIdx.x % kLanes == 0 && slot < args.tiles) args.figures[slot] = {tile_need, squares};
    }

    constexpr int kRound = 8;
    double* totals = args.totals + blockIdx.x * (10 + 2 * kSamples);
    double sums[10] = {counts[0],      counts[1],    counts[2],     counts[3],   counts[4],
                       noise.elements, noise.errors, noise.squares, noise.radii, noise.chance};
    store_sums(sums, totals);
    TE_UNROLL
    for (int start = 0; start < 2 * kSamples; start += kRound) {
      double some[kRound];
      TE_UNROLL
      for (int i = 0; i < kRound; ++i) some[i] = noise.imagined[start / 32][start % 32 + i];
      store_sums(some, totals + 10 + start);
    }
  }

  template <int N>
  static TE_INLINE void store_sums(double (&sums)[N], double* target) {
    over_block<Plus>(sums);
    TE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (threadIdx.x == 0) target[i] = sums[i];
    }
  }
};

}  // namespace judge
