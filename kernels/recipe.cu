// The per-tensor recipes' steps from amax to scale.
#include "common/scales.h"

template <class Fp8Type>
struct CurrentScale {
  static constexpr Geometry geometry{64, 64};

  struct Args {
    const float* amax;
    float* scale;
    i64 groups;
    ScaleRule rule;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 group = static_cast<i64>(blockIdx.x) * geometry.threads + threadIdx.x;
    if (group < args.groups) args.scale[group] = args.rule.scale(args.amax[group], Fp8Type::kMax, kFloatMax);
  }
};

// Delayed scaling's update, in place. A block takes one column of the history.
template <class Fp8Type>
struct AmaxUpdate {
  static constexpr int kThreads = 256;
  static constexpr Geometry geometry{kThreads};

  struct Args {
    Matrix<float> history;
    float* scale;
    i64 length, scales;
    int most_recent;
    int margin;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 col = blockIdx.x;
    if (col >= args.scales) return;
    const float newest = *args.history.at(0, col);
    float amax = 0.0f;
    for (i64 first = 0; first < args.length; first += kThreads) {
      const i64 step = first + threadIdx.x;
      const float next = step + 1 < args.length ? *args.history.at(step + 1, col) : newest;
      amax = fmaxf(amax, next);
      // Each entry is read before its neighbour overwrites it.
      __syncthreads();
      if (step < args.length) *args.history.at(step, col) = step == 0 ? 0.0f : next;
    }
    amax = args.most_recent ? newest : group_reduce<Max, kThreads>(amax);
    if (threadIdx.x == 0) {
      const float target = Fp8Type::kMax * __uint_as_float((127u - args.margin) << 23);
      const float scale = amax > 0.0f && is_finite(amax) ? target / amax : args.scale[col];
      args.scale[col] = scale > kFloatMax ? kFloatMax : scale;
    }
  }
};
