// Scaling a list of tensors, and its norm.
#include "common/batch.h"

TE_INLINE void raise_flag(u32* flag) { atomicMax(flag, 1u); }

template <class In, class Out>
struct Scale {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const In* x;
    Out* y;
    u32* found_inf;
    float scale;
  };

  static TE_INLINE void run(const Args& args) {
    bool finite = true;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float values[kRun];
      load(values, args.x + at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        finite &= is_finite(values[i]);
        values[i] *= args.scale;
      }
      store(args.y + at, values, count);
    });
    if (!finite) raise_flag(args.found_inf);
  }
};

template <class In>
struct ChunkSquares {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const In* x;
    float* sums;
    // Multiplies x, or is null.
    const float* inv_scale;
  };

  static TE_INLINE void run(const Args& args) {
    const float factor = args.inv_scale ? *args.inv_scale : 1.0f;
    float sum = 0.0f;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float values[kRun];
      load(values, args.x + at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += values[i] * factor * (values[i] * factor);
    });
    sum = RowGroup<true>::sum(sum);
    if (threadIdx.x == 0) args.sums[blockIdx.x] = sum;
  }
};

// Block i gives the root of the sums that the blocks of tensor i left.
template <class Out = f32>
struct RootsOfSums {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const float* sums;
    Out* roots;
    u32* found_inf;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 first = args.batch.first[blockIdx.x].block, end = args.batch.first[blockIdx.x + 1].block;
    const float sum = block_sum(args.sums + first, end - first);
    if (threadIdx.x != 0) return;
    args.roots[blockIdx.x] = Out::from(sqrtf(sum));
    if (!is_finite(sum)) raise_flag(args.found_inf);
  }
};
