// Activations and their gradients, as sources for the cast stage. A gated row is [a, b].
#include "common/activations.h"
#include "common/cast.h"

template <class In>
struct ActivationSource {
  using Input = In;
  static constexpr int kParts = 1;
  Matrix<const In> x;
  // Where b starts in a row, or 0 with no gate.
  i64 gate_offset;
  Act act;

  TE_INLINE void read(int, i64 row, i64 col, i64 count, float (&values)[kRun]) const {
    load(values, x.at(row, col), count);
    activate(act, values);
    if (gate_offset) {
      float b[kRun];
      load(b, x.at(row, gate_offset + col), count);
      multiply(values, b);
    }
  }
};

// Part 0 is the gradient of a, and part 1 that of b.
template <class In, bool kGated>
struct GradientSource {
  using Input = In;
  static constexpr int kParts = kGated ? 2 : 1;
  Matrix<const In> x;
  Matrix<const In> dy;
  i64 gate_offset;
  Act act;

  TE_INLINE void read(int part, i64 row, i64 col, i64 count, float (&values)[kRun]) const {
    float factors[kRun];
    load(values, x.at(row, col), count);
    load(factors, dy.at(row, col), count);
    if (kGated && part == 1) {
      activate(act, values);
    } else {
      differentiate(act, values);
    }
    multiply(values, factors);
    if (kGated && part == 0) {
      load(factors, x.at(row, gate_offset + col), count);
      multiply(values, factors);
    }
  }
};

template <class In, class Out, class Blocks>
using ActivationForward = Cast<ActivationSource<In>, Out, Blocks>;

template <class In, class Out, class Blocks>
using ActivationBackward = Cast<GradientSource<In, false>, Out, Blocks>;

template <class In, class Out, class Blocks>
using GatedBackward = Cast<GradientSource<In, true>, Out, Blocks>;
