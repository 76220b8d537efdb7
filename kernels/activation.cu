// Activations and their gradients, as sources for the cast stage. A gated row is [a, b].
#include "common/activations.h"
#include "common/cast.h"
#include "common/rows.h"

template <class In>
TE_INLINE void multiply(float (&values)[kRun], const Run<In>& factors) {
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) values[i] *= factors.value(i);
}

// What is done to the halves of a row.
struct Function {
  // One for each row, or null.
  const float* row_scales;
  Act act;
  Clamp clamp;

  TE_INLINE float scale_of(i64 row) const { return row_scales ? row_scales[row] : 1.0f; }

  TE_INLINE void scale(float (&values)[kRun], float factor) const {
    if (row_scales) transform(values, [factor](float value) { return value * factor; });
  }

  template <class In>
  TE_INLINE void gate(float (&values)[kRun], const Run<In>& b) const {
    if (act != Act::kClampedSilu) return multiply(values, b);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] *= clamp.linear(b.value(i));
  }
};

template <class In>
struct ActivationSource {
  using Input = In;
  static constexpr int kParts = 1, kDepth = 4;
  Matrix<const In> x;
  // Where b starts in a row, or 0 with no gate.
  i64 gate_offset;
  Function function;

  struct Fetched {
    Run<In> a, b;
    float scale;
  };

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x, gate_offset); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    Fetched fetched{load_run(x.at(row, col), count), {}, function.scale_of(row)};
    if (gate_offset) fetched.b = load_run(x.at(row, gate_offset + col), count);
    return fetched;
  }

  TE_INLINE void evaluate(int, const Fetched& fetched, i64, i64, float (&values)[kRun]) const {
    fetched.a.widen(values);
    activate(function.act, values, function.clamp);
    if (gate_offset) function.gate(values, fetched.b);
    function.scale(values, fetched.scale);
  }
};

// Part 0 is the gradient of a, and part 1 that of b.
template <class In, bool kGated>
struct GradientSource {
  using Input = In;
  static constexpr int kParts = kGated ? 2 : 1, kDepth = 2;
  Matrix<const In> x;
  Matrix<const In> dy;
  i64 gate_offset;
  Function function;

  struct Fetched {
    Run<In> a, dy, b;
    float scale;
  };

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x, gate_offset) && has_aligned_runs(dy); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    Fetched fetched{load_run(x.at(row, col), count), load_run(dy.at(row, col), count), {}, function.scale_of(row)};
    if (kGated) fetched.b = load_run(x.at(row, gate_offset + col), count);
    return fetched;
  }

  TE_INLINE void evaluate(int part, const Fetched& fetched, i64, i64, float (&values)[kRun]) const {
    fetched.a.widen(values);
    if (kGated && part == 1) {
      activate(function.act, values, function.clamp);
    } else {
      differentiate(function.act, values, function.clamp);
    }
    multiply(values, fetched.dy);
    if (kGated && part == 0) function.gate(values, fetched.b);
    if (kGated && part == 1 && function.act == Act::kClampedSilu) {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = fabsf(fetched.b.value(i)) > function.clamp.limit ? 0.0f : values[i];
    }
    function.scale(values, fetched.scale);
  }
};

// The gradient of `row_scales`. A warp takes one row, and the source gives the output without its scales.
template <class In>
struct RowScaleGradient {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    ActivationSource<In> source;
    Matrix<const In> dy;
    float* dscales;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = Group::row();
    if (row >= args.rows) return;
    float sum = 0.0f;
    Group::for_each_run(args.cols, [&](i64 col, i64 count) {
      float y[kRun];
      args.source.evaluate(0, args.source.fetch(row, col, count), col, count, y);
      multiply(y, load_run(args.dy.at(row, col), count));
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += i < count ? y[i] : 0.0f;
    });
    sum = Group::sum(sum);
    if (Group::leads()) args.dscales[row] = sum;
  }
};

template <class In, class Out, class Blocks>
using ActivationForward = Cast<ActivationSource<In>, Out, Blocks>;

template <class In, class Out, class Blocks>
using ActivationBackward = Cast<GradientSource<In, false>, Out, Blocks>;

template <class In, class Out, class Blocks>
using GatedBackward = Cast<GradientSource<In, true>, Out, Blocks>;
