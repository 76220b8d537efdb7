// What happens to a GEMM's sums on their way out, a run at a time.
#pragma once

#include "common/activations.h"

// Whatever is null is left out. `Side` is the type of the tensors that accompany d.
template <class D, class Side>
struct Epilogue {
  Matrix<D> d;
  Matrix<const Side> c;
  const Side* bias;
  // Written before GELU, or read for its derivative.
  Matrix<Side> gelu_output_aux;
  Matrix<const Side> gelu_input_aux;
  // The values before they are rounded, for ColumnSums.
  Matrix<float> unrounded;
  const float* d_scale;
  float* amax;
  float* d_scale_inv;
  float alpha, beta;

  // Returns the largest magnitude that went into an FP8 cast.
  TE_INLINE float finish(float (&values)[kRun], float factor, i64 row, i64 col, i64 bias_start, i64 count) const {
    float other[kRun];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = i < count ? values[i] * factor : 0.0f;
    // With beta 0 there is no c: the old contents of d may be NaN, and must not be read.
    if (c.data) {
      load(other, c.at(row, col), count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] += beta * other[i];
    }
    if (bias) {
      load(other, bias + bias_start + col, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] += other[i];
    }
    if (gelu_output_aux.data) {
      store(gelu_output_aux.at(row, col), values, count);
      activate(Act::kGelu, values);
    }
    if (gelu_input_aux.data) {
      load(other, gelu_input_aux.at(row, col), count);
      differentiate(Act::kGelu, other);
      multiply(values, other);
    }
    if (unrounded.data) store(reinterpret_cast<f32*>(unrounded.at(row, col)), values, count);

    float largest = 0.0f;
    if constexpr (sizeof(D) == 1) {
      largest = largest_magnitude(values);
      transform(values, [scale = *d_scale](float value) { return value * scale; });
    }
    store(d.at(row, col), values, count);
    return largest;
  }
};
