// Activations and their gradients, as sources for the cast stage. A gated row is [a, b].
#include "common/activations.h"
#include "common/cast.h"

template <class In>
TE_INLINE void multiply(float (&values)[kRun], const Run<In>& factors) {
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) values[i] *= factors.value(i);
}

template <class In>
struct ActivationSource {
  using Input = In;
  static constexpr int kParts = 1, kDepth = 4;
  Matrix<const In> x;
  // Where b starts in a row, or 0 with no gate.
  i64 gate_offset;
  Act act;

  struct Fetched {
    Run<In> a, b;
  };

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x, gate_offset); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    Fetched fetched{load_run(x.at(row, col), count)};
    if (gate_offset) fetched.b = load_run(x.at(row, gate_offset + col), count);
    return fetched;
  }

  TE_INLINE void evaluate(int, const Fetched& fetched, i64, i64, float (&values)[kRun]) const {
    fetched.a.widen(values);
    activate(act, values);
    if (gate_offset) multiply(values, fetched.b);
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
  Act act;

  struct Fetched {
    Run<In> a, dy, b;
  };

  TE_INLINE bool is_aligned() const { return has_aligned_runs(x, gate_offset) && has_aligned_runs(dy); }

  template <class Count>
  TE_INLINE Fetched fetch(i64 row, i64 col, Count count) const {
    Fetched fetched{load_run(x.at(row, col), count), load_run(dy.at(row, col), count)};
    if (kGated) fetched.b = load_run(x.at(row, gate_offset + col), count);
    return fetched;
  }

  TE_INLINE void evaluate(int part, const Fetched& fetched, i64, i64, float (&values)[kRun]) const {
    fetched.a.widen(values);
    if (kGated && part == 1) {
      activate(act, values);
    } else {
      differentiate(act, values);
    }
    multiply(values, fetched.dy);
    if (kGated && part == 0) multiply(values, fetched.b);
  }
};

template <class In, class Out, class Blocks>
using ActivationForward = Cast<ActivationSource<In>, Out, Blocks>;

template <class In, class Out, class Blocks>
using ActivationBackward = Cast<GradientSource<In, false>, Out, Blocks>;

template <class In, class Out, class Blocks>
using GatedBackward = Cast<GradientSource<In, true>, Out, Blocks>;
