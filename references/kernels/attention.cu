// Attention's exact values and their bounds, for a band of queries of some heads at a time. The matrix products between
// these kernels are those of products.cu, and `src/ops/attention/device/` launches them all.
#include "judge/attention_model.h"
#include "judge/threads.h"

namespace judge {

// Where the vectors of some heads of one sequence lie in a tensor. Every figure counts vectors.
struct Vectors {
  i64 first, token, head;

  TE_INLINE i64 row(i64 at_token, i64 at_head) const { return first + at_token * token + at_head * head; }
};

// Some heads' vectors in f64, as [head, tokens, width] with zeros in the padding.
struct Panel {
  double* values;
  i64 tokens, width;

  TE_INLINE double* row(i64 head, i64 token) const { return values + (head * tokens + token) * width; }
};

// A block decodes a part of one head, and counts the values that equal the one before, that equal the one in the token
// before, and that the device cannot judge with.
struct DecodePanel : Strided {
  struct Args {
    const void* tensor;
    Format format;
    Vectors vectors;
    i64 tokens, width, parts;
    // A smaller value that is not zero may be flushed by a matrix core.
    double least_kept;
    Panel panel;
    double* counts;
  };

  static TE_INLINE double value(const Args& args, i64 head, i64 token, i64 channel) {
    if (channel < 0) token -= 1, channel += args.width;
    const bool is_inside = token >= 0 && token < args.tokens && channel < args.width;
    return is_inside ? args.format.load(args.tensor, args.vectors.row(token, head) * args.width + channel) : 0.0;
  }

  static TE_INLINE void run(const Args& args) {
    const i64 head = blockIdx.x / args.parts, len = args.panel.tokens * args.panel.width;
    double counts[3] = {};
    for (i64 i = blockIdx.x % args.parts * kThreads + threadIdx.x; i < len; i += args.parts * kThreads) {
      const i64 token = i / args.panel.width, channel = i % args.panel.width;
      const double x = args.panel.values[head * len + i] = value(args, head, token, channel);
      if (x == 0.0) continue;
      counts[0] += x == value(args, head, token, channel - 1);
      counts[1] += x == value(args, head, token - 1, channel);
      counts[2] += !is_finite(x) || size_of(x) < args.least_kept;
    }
    over_block<Plus>(counts);
    if (threadIdx.x == 0)
      for (int i = 0; i < 3; ++i) args.counts[3 * blockIdx.x + i] = counts[i];
  }
};

// What is known about one query of one head. The host's side of this is `QueryFigures`.
struct Query {
  double top, total, mean_product;
  Ball lse;
  double total_error, total_variance, recomputation_error;
  Ball delta;
  double delta_noise, like_neighbour, coherence;
  // The variance of its row of `ds`: the part that comes from `delta`, and the rest.
  double delta_variance, other_variance;
};

// The bounds of an output, as `OfNoisy` in compare.cu reads them.
struct Expected {
  double *values, *radii, *noise;
  Draws* draws;
  Vectors vectors;
  i64 width;

  TE_INLINE void set(i64 row, i64 channel, Noisy x) const {
    const i64 i = row * width + channel;
    values[i] = x.ball.value, radii[i] = x.ball.radius, noise[i] = x.noise;
  }
  TE_INLINE Noisy at(i64 i) const { return {{values[i], radii[i]}, noise[i]}; }
  TE_INLINE void set_draws(i64 row, Draws all) const {
    draws[row] = {lesser(1.0, greater(1e-6, all.count / width)), all.typical};
  }
};

// What every kernel knows about its band. A plane over the scores is [heads, rows, stride], and is zero in its padding.
struct Band {
  i64 heads, rows, first_query, queries, stride, first_key, keys;
  // Query i has key i + shift on its diagonal, and sees so many keys before and after that.
  i64 shift, before, after;
  ScoreModel model;
  Accumulation cores;
  // For the probabilities, and for values that a kernel keeps between its steps.
  Narrowing of_p, of_steps;
  const Head* head_figures;
  // One for each query of each head, in the whole sequence.
  Query* query_figures;
  // For each row of the band, those of `p` and of `ds`.
  Terms *p_terms, *ds_terms;
  double *products, *product_sizes, *p, *p_radii, *p_variances;
};

// A block takes one row of a band.
struct Row {
  const Band& band;
  const i64 index = blockIdx.x, at_head = index / band.rows, query = band.first_query + index % band.rows;
  const i64 start = index * band.stride, diagonal = query + band.shift - band.first_key;
  // The columns that the query sees.
  const i64 first = greater<i64>(diagonal - band.before, 0), end = lesser(diagonal + band.after + 1, band.keys);
  const Head head = band.head_figures[at_head];

  TE_INLINE bool is_padding() const { return query >= band.queries; }
  TE_INLINE bool sees(i64 col) const { return col >= first && col < end && !is_padding(); }
  TE_INLINE Query& figures() const { return band.query_figures[at_head * band.queries + query]; }
  TE_INLINE Score score(i64 col) const {
    const double addend = -head.alibi_slope * size_of(static_cast<int>(diagonal - col));
    return band.model.score(head, band.products[start + col], band.product_sizes + start + col, addend);
  }
};

#define TE_EACH_SEEN(col, row) for (i64 col = row.first + threadIdx.x; col < row.end; col += kThreads)

// Turns a row of products into probabilities with their errors.
struct SoftmaxRows : Strided {
  struct Args {
    Band band;
    i64 is_backward;
  };

  // Leaves `exp(score - top)` in the plane of `p`.
  static TE_INLINE Query normalise(const Row& row, double& of_sink) {
    double top[1] = {row.head.sink}, sums[2] = {};
    TE_EACH_SEEN(col, row) top[0] = greater(row.score(col).value, top[0]);
    over_block<Larger>(top);
    TE_EACH_SEEN(col, row) {
      const Score score = row.score(col);
      const double weight = score.value > top[0] - kNegligible ? exponential(score.value - top[0]) : 0.0;
      row.band.p[row.start + col] = weight;
      sums[0] += weight, sums[1] += weight * score.product;
    }
    over_block<Plus>(sums);
    const double sink = row.head.sink > top[0] - kNegligible ? exponential(row.head.sink - top[0]) : 0.0;
    const double total = sums[0] + sink;
    of_sink = sink / total;
    return {top[0], total, row.band.model.factor * sums[1] / total};
  }

  static TE_INLINE Query with_errors(const Row& row, Query own, double of_sink) {
    enum { kKeys, kEqual, kAbsorbed, kOfWeights, kWorst, kSquares, kTooWide, kFields };
    const Band& band = row.band;
    const double* weights = band.p + row.start;
    const double per_total = 1.0 / own.total;
    double sums[kFields] = {};
    Terms terms{};
    TE_EACH_SEEN(col, row) {
      const Score score = row.score(col);
      const double p = times(weights[col], per_total),
                   before = col > row.first ? times(weights[col - 1], per_total) : 0.0;
      const double random = band.model.random(row.head, score, own.top), error = p * greater(random, 0.0);
      terms.add(p, before, band.of_p);
      sums[kKeys] += random >= 0.0 ? 1.0 : 0.0;
      sums[kEqual] += p == before && p != 0.0 ? 1.0 : 0.0;
      sums[kAbsorbed] += p < kRoundoff ? p : 0.0;
      sums[kOfWeights] += p * band.model.systematic(row.head, score, p, own.top, own.mean_product);
      sums[kWorst] += error, sums[kSquares] += error * error;
      sums[kTooWide] += random > 0.5 ? 1.0 : 0.0;
    }
    over_block<Plus>(sums);
    over_block<Plus>(terms.of);
    if (threadIdx.x == 0) band.p_terms[row.index] = terms;

    const double of_shrinkage = row.head.shrinkage * size_of(own.mean_product);
    const double sink_error = kRoundoff * (kWeightRoundings + kTopRoundings * size_of(own.top)) + of_shrinkage;
    const double sink =
        of_sink > 0.0 ? of_sink * (sink_error - kRoundoff * kDistanceRoundings * logarithm(of_sink * own.total)) : 0.0;
    const double of_additions = kRoundoff * (2.0 * root(sums[kKeys]) + sums[kEqual] / 2.0);
    own.total_error = sums[kOfWeights] + sink + sums[kAbsorbed] + of_additions + 3.0 * kRoundoff;
    own.total_variance = variance_within(root(sums[kSquares]));
    const double of_scores =
        lesser(2.0 * root(sums[kSquares]) + sums[kWorst] * sums[kEqual] / sums[kKeys], sums[kWorst]);
    const double log_total = logarithm(own.total), lse = own.top + log_total;
    const double of_log = kRoundoff * (8.0 + 6.0 * log_total + 2.0 * (size_of(own.top) + size_of(lse)));
    const double radius = own.total_error + of_scores + of_shrinkage + of_log;
    own.lse = Ball{lse, radius}.undefined_if(sums[kTooWide] > 0.0 || row.first >= row.end || !is_finite(lse + radius));
    own.recomputation_error = radius + of_shrinkage + 3.0 * kRoundoff * size_of(lse);
    own.coherence = terms.coherence();
    return own;
  }

  static TE_INLINE void run(const Args& args) {
    const Band& band = args.band;
    const Row row{band};
    Query own{};
    if (!row.is_padding()) {
      double of_sink;
      own = normalise(row, of_sink);
      own = with_errors(row, own, of_sink);
      if (threadIdx.x == 0) row.figures() = own;
    }
    const double per_total = 1.0 / own.total, recomputation = args.is_backward ? own.recomputation_error : 0.0;
    for (i64 col = threadIdx.x; col < band.stride; col += kThreads) {
      double p = 0.0, radius = 0.0, variance = 0.0;
      if (row.sees(col)) {
        const Score score = row.score(col);
        p = times(band.p[row.start + col], per_total);
        const double systematic = band.model.systematic(row.head, score, p, own.top, own.mean_product);
        radius = band.of_p.rounded_radius(p, p * (systematic + recomputation));
        variance = 2.0 * variance_within(p * greater(band.model.random(row.head, score, own.top), 0.0)) +
                   band.of_p.variance(p);
      }
      band.p[row.start + col] = p, band.p_radii[row.start + col] = radius, band.p_variances[row.start + col] = variance;
    }
  }
};

// One channel of `o`, from its sums over the keys.
TE_INLINE Noisy output(const Band& band, const Sums& sums, i64 i, i64 row, const Query& own, const Head& head,
                       double v_scale) {
  const Noisy sum = sums.finish(i, band.p_terms[row], head.repeats[2], band.cores, band.of_p.relative);
  const double size = size_of(sum.ball.value);
  const Ball ball{sum.ball.value, sum.ball.radius + size * own.total_error};
  const bool is_open = !own.lse.is_defined() || (size + ball.radius) * own.total > kLargestF32;
  const double noise = root(square(sum.noise) + 2.0 * own.total_variance * size * size);
  return {ball.undefined_if(is_open) * Ball{v_scale, kRoundoff * size_of(v_scale)}, noise * size_of(v_scale)};
}

// Gives `o` and `lse` their bounds. The sums are [heads, rows, width].
struct OutputRows : Strided {
  struct Args {
    Band band;
    Sums sums;
    Panel q;
    double v_scale;
    i64 has_fp8_cache;
    Expected o, lse;
  };

  static TE_INLINE void run(const Args& args) {
    const Row row{args.band};
    if (row.is_padding()) return;
    const Query own = row.figures();
    const i64 target = args.o.vectors.row(row.query, row.at_head);
    for (i64 channel = threadIdx.x; channel < args.o.width; channel += kThreads) {
      args.o.set(
          target, channel,
          output(args.band, args.sums, row.index * args.o.width + channel, row.index, own, row.head, args.v_scale));
    }
    // A query that equals the one before it has the same rounding errors.
    double differing[1] = {row.query == 0 ? 1.0 : 0.0};
    const double* q = args.q.row(row.at_head, row.query);
    for (i64 i = threadIdx.x; i < args.q.width && row.query > 0; i += kThreads)
      differing[0] += q[i] != q[i - args.q.width];
    over_block<Plus>(differing);
    if (threadIdx.x > 0) return;
    Draws draws = args.band.p_terms[row.index].draws();
    if (differing[0] == 0.0 || (args.has_fp8_cache && draws.count < 2.0)) draws.count = 0.0;
    args.o.set_draws(target, draws);
    const i64 place = args.lse.vectors.row(row.query, row.at_head);
    args.lse.values[place] = own.lse.value, args.lse.radii[place] = own.lse.radius;
  }
};

// The planes of `scale * ds` and its errors.
struct Gradients {
  double *dp, *dp_sizes, *ds, *radii, *variances, *shared;
  double scale;
  Narrowing of_ds;
};

// Works out a row's `delta`, and then its `scale * ds` with the errors.
struct GradientRows : Strided {
  // As `StoredP` in Rust.
  enum StoredP : i64 { kNo, kYes, kUnknown };
  // The CPU takes the queries in blocks of this size, and a query's neighbour is in its own block.
  static constexpr int kBlockQueries = 64;
  struct Args {
    Band band;
    Gradients planes;
    Sums o;
    Panel upstream;
    i64 width;
    Narrowing of_o;
    double dp_stores;
    i64 stored_p;
    Format format;
  };

  static TE_INLINE void find_delta(const Args& args, const Row& row, Query& own) {
    enum { kValue, kRadius, kVariance, kAlike, kOpen, kFields };
    const Band& band = args.band;
    const i64 step_to_neighbour = row.query % kBlockQueries > 0 ? -1 : row.query + 1 < band.queries ? 1 : 0;
    double sums[kFields] = {};
    for (i64 channel = threadIdx.x; channel < args.width; channel += kThreads) {
      const i64 i = row.index * args.width + channel;
      const Noisy o = output(band, args.o, i, row.index, own, row.head, 1.0);
      const double upstream = args.upstream.row(row.at_head, row.query)[channel], size = size_of(o.ball.value);
      const double step = args.of_o.known_step(size + o.noise), of_sum = row.head.dp_per_size + row.head.dp_shrinkage;
      sums[kValue] += o.ball.value * upstream;
      sums[kRadius] += size_of(upstream) * (of_sum * size + args.of_o.loss(size) + 2.0 * own.coherence * o.ball.radius);
      sums[kVariance] += square(upstream) * (step * step * kRoundingVariance + variance_within(o.ball.radius));
      sums[kAlike] += size_of(o.ball.value - args.o.total[i + step_to_neighbour * args.width]) < step / 4.0;
      sums[kOpen] += !o.ball.is_defined() || size > args.of_o.largest;
    }
    TE_EACH_SEEN(col, row) {
      const i64 i = row.start + col;
      const double p = band.p[i], dp = args.planes.dp[i], size = size_of(dp);
      sums[kRadius] +=
          band.p_radii[i] * size + p * (row.head.dp_per_size * args.planes.dp_sizes[i] + row.head.dp_shrinkage * size);
      sums[kVariance] += band.p_variances[i] * dp * dp + p * p * args.dp_stores * band.of_steps.variance(size);
    }
    over_block<Plus>(sums);
    own.delta = Ball{sums[kValue], sums[kRadius]}.undefined_if(sums[kOpen] > 0.0);
    own.delta_noise = root(sums[kVariance] + band.p_terms[row.index].class_variance() * square(sums[kValue]));
    own.like_neighbour = sums[kAlike] / args.width;
  }

  static TE_INLINE double variance_of_storing(const Args& args, double p, double error) {
    if (args.stored_p == kYes)
      return square(args.format.round(p * (1.0 + error)) - args.format.round(p * (1.0 - error))) / 2.0;
    return args.stored_p == kUnknown ? args.band.of_steps.variance(p) : 0.0;
  }

  static TE_INLINE void run(const Args& args) {
    enum { kOfDelta, kOther, kOverflows, kFields };
    const Band& band = args.band;
    const Gradients& planes = args.planes;
    const Row row{band};
    Query own = row.is_padding() ? Query{} : row.figures();
    if (!row.is_padding()) find_delta(args, row, own);

    const double scale = planes.scale, of_row = own.recomputation_error + 4.0 * kRoundoff;
    const double per_cap = band.model.cap > 0.0 ? 1.0 / band.model.cap : 0.0;
    const double slope_error = per_cap > 0.0 ? 2.0 * (row.head.dp_shrinkage + kRoundoff) : 0.0;
    double sums[kFields] = {};
    for (i64 col = threadIdx.x; col < band.stride; col += kThreads) {
      const i64 i = row.start + col;
      double ds = 0.0, radius = 0.0, variance = 0.0, shared = 0.0;
      if (row.sees(col)) {
        const Score score = row.score(col);
        const double p = band.p[i], dp = planes.dp[i], difference = size_of(dp - own.delta.value);
        const double random = greater(band.model.random(row.head, score, own.top), 0.0);
        const double systematic = band.model.systematic(row.head, score, p, own.top, own.mean_product);
        ds = scale * (args.stored_p == kYes ? args.format.round(p) : p) * (dp - own.delta.value) * score.slope;

        const double p_radius = p * (systematic + of_row) + band.of_steps.loss(p);
        const double dp_radius = row.head.dp_per_size * planes.dp_sizes[i] + row.head.dp_shrinkage * size_of(dp);
        const double of_slope = p * difference * (slope_error + 2.0 * per_cap * random);
        const double unrounded = score.slope * (p * (dp_radius + own.delta.radius) + p_radius * difference) + of_slope;
        radius = planes.of_ds.rounded_radius(size_of(ds), size_of(scale) * unrounded);

        const double p_variance =
            variance_of_storing(args, p, systematic + random + of_row) + variance_within(p * random);
        const double of_dp = p * p * args.dp_stores * band.of_steps.variance(size_of(dp));
        variance = square(scale * score.slope) * (square(difference) * p_variance + of_dp) +
                   planes.of_ds.variance(size_of(ds));
        shared = scale * p * score.slope * own.delta_noise;
        sums[kOfDelta] += shared * shared, sums[kOther] += variance;
        sums[kOverflows] += size_of(ds) > band.of_steps.largest * lesser(size_of(scale), 1.0) ? 1.0 : 0.0;
      }
      planes.ds[i] = ds, planes.radii[i] = radius, planes.variances[i] = variance, planes.shared[i] = shared;
    }
    if (row.is_padding()) return;
    over_block<Plus>(sums);

    Terms terms{};
    TE_EACH_SEEN(col, row)
    terms.add(planes.ds[row.start + col], col > 0 ? planes.ds[row.start + col - 1] : 0.0, planes.of_ds);
    over_block<Plus>(terms.of);
    if (threadIdx.x > 0) return;
    own.delta = own.delta.undefined_if(sums[kOverflows] > 0.0);
    own.delta_variance = sums[kOfDelta], own.other_variance = sums[kOther];
    row.figures() = own, band.ds_terms[row.index] = terms;
  }
};

// The part of the variance of one row of sums that comes from the error which its weights share.
TE_INLINE double shared_fraction(const Sums& sums, i64 start, i64 width) {
  double parts[2] = {};
  for (i64 i = start + threadIdx.x; i < start + width; i += kThreads)
    parts[0] += square(sums.shared[i]), parts[1] += sums.variance[i];
  over_block<Plus>(parts);
  return parts[0] > 0.0 ? parts[0] / (parts[0] + parts[1]) : 0.0;
}

// Gives `dq` its bounds.
struct QueryGradientRows : Strided {
  struct Args {
    Band band;
    Sums sums;
    Expected dq;
  };

  static TE_INLINE void run(const Args& args) {
    const Row row{args.band};
    if (row.is_padding()) return;
    const Query own = row.figures();
    const Terms terms = args.band.ds_terms[row.index];
    const i64 target = args.dq.vectors.row(row.query, row.at_head), start = row.index * args.dq.width;
    for (i64 channel = threadIdx.x; channel < args.dq.width; channel += kThreads) {
      const Noisy sum =
          args.sums.finish(start + channel, terms, row.head.repeats[1], args.band.cores, args.band.of_steps.relative);
      args.dq.set(target, channel, {sum.ball.within_ulps(2.0).undefined_if(!own.delta.is_defined()), sum.noise});
    }
    const double fraction = shared_fraction(args.sums, start, args.dq.width);
    if (threadIdx.x == 0) args.dq.set_draws(target, terms.draws().mixed(fraction, 1.0 - own.like_neighbour));
  }
};

// Restates the errors of `ds` for the sums over the queries, and adds a band to the terms of those sums. A thread takes
// one key of one head.
struct ForKeys : Strided {
  struct Args {
    Band band;
    Gradients planes;
    // Both are [heads, keys of the sequence].
    Terms *dk, *dv;
    i64 all_keys;
  };

  static TE_INLINE void run(const Args& args) {
    const Band& band = args.band;
    const Gradients& planes = args.planes;
    for (i64 item = first(); item < band.heads * band.keys; item += stride()) {
      const i64 head = item / band.keys, col = item % band.keys, key = head * args.all_keys + band.first_key + col;
      const Query* queries = band.query_figures + head * band.queries + band.first_query;
      Terms dk = args.dk[key], dv = args.dv[key];
      double ds_before = 0.0, p_before = 0.0;
      for (i64 row = 0; row < lesser(band.rows, band.queries - band.first_query); ++row) {
        const i64 i = (head * band.rows + row) * band.stride + col;
        const double ds = planes.ds[i], p = band.p[i], shared = planes.shared[i], variance = planes.variances[i];
        const bool follows = row % GradientRows::kBlockQueries > 0;
        dk.add(ds, follows ? ds_before : 0.0, planes.of_ds), dv.add(p, follows ? p_before : 0.0, band.of_p);
        ds_before = ds, p_before = p;
        planes.variances[i] = variance + shared * shared, planes.shared[i] = shared * root(queries[row].like_neighbour);
      }
      args.dk[key] = dk, args.dv[key] = dv;
    }
  }
};

// Adds what some query heads give to the bounds of `dk` or of `dv`. A block takes one key of one head of `k` and `v`.
struct KeyGradientRows : Strided {
  // What a head's queries say about the errors that its keys share.
  struct QueryNoise {
    double from_deltas, distinct_deltas, distinct_keys;
  };
  struct Args {
    Band band;
    // Both are [heads, keys, ...]. The sums of `dk` have a shared error, and those of `dv` none.
    Sums sums;
    const Terms* terms;
    const QueryNoise* noise;
    // The query heads here that share a head of `k` and `v`, the place of the first in its group, and the size of a
    // group.
    i64 keys, sharing, turn, group;
    Expected gradient;
  };

  static TE_INLINE void run(const Args& args) {
    const Expected& gradient = args.gradient;
    const i64 kv_head = blockIdx.x / args.keys, key = blockIdx.x % args.keys,
              target = gradient.vectors.row(key, kv_head);
    for (i64 member = 0; member < args.sharing; ++member) {
      const i64 head = kv_head * args.sharing + member, start = (head * args.keys + key) * gradient.width;
      const bool is_first = args.turn + member == 0;
      const Terms terms = args.terms[head * args.keys + key];
      const double repeats = args.band.head_figures[head].repeats[args.sums.shared ? 0 : 3];
      for (i64 channel = threadIdx.x; channel < gradient.width; channel += kThreads) {
        Noisy part = args.sums.finish(start + channel, terms, repeats, args.band.cores, args.band.of_steps.relative);
        part.ball = part.ball.within_ulps(2.0);
        if (args.group > 1) part = args.band.of_steps.stored(part);
        const Noisy sum = gradient.at(target * gradient.width + channel);
        gradient.set(target, channel,
                     is_first ? part : Noisy{sum.ball + part.ball, root(square(sum.noise) + square(part.noise))});
      }
      const QueryNoise noise = args.noise[head];
      Draws draws = terms.draws();
      if (args.sums.shared) {
        draws = draws.mixed(greater(shared_fraction(args.sums, start, gradient.width), noise.from_deltas),
                            noise.distinct_deltas);
      } else {
        draws.count *= noise.distinct_keys;
      }
      if (threadIdx.x > 0) continue;
      const Draws earlier = is_first ? Draws{} : gradient.draws[target];
      gradient.set_draws(
          target, {greater(draws.count, earlier.count * gradient.width), greater(draws.typical, earlier.typical)});
    }
  }
};

}  // namespace judge
