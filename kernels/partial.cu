// The steps of a block cast for a slice of a flattened matrix: each block's amax, the scales, and the cast.
#include "common/rows.h"
#include "common/scales.h"

template <class In>
struct Slice {
  const In* x;
  // x holds the matrix's elements from `start` on.
  i64 start, length, cols, block_rows, block_cols;
};

// A warp takes one block.
template <class In, class Out>
struct PartialAmax {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Slice<In> slice;
    Matrix<Out> amax;
    i64 down, across;
  };

  static TE_INLINE void run(const Args& args) {
    const auto& [x, start, length, cols, block_rows, block_cols] = args.slice;
    if (Group::row() >= args.down * args.across) return;
    const Corner block{Group::row() / args.across, Group::row() % args.across};
    float amax = 0.0f;
    for (i64 i = threadIdx.x % kWarp; i < block_rows * block_cols; i += kWarp) {
      const i64 col = block.col * block_cols + i % block_cols,
                at = (block.row * block_rows + i / block_cols) * cols + col - start;
      if (col < cols && at >= 0 && at < length) amax = fmaxf(amax, fabsf(x[at].to_float()));
    }
    amax = warp_reduce<Max>(amax);
    if (Group::leads()) *args.amax.at(block.row, block.col) = Out::from(amax);
  }
};

template <class In, class Out>
struct PartialCast {
  static constexpr Geometry geometry{kRowThreads, kRowThreads* kRun};

  struct Args {
    Slice<In> slice;
    Matrix<const float> scale;
    Out* y;
  };

  static TE_INLINE void run(const Args& args) {
    const auto& [x, start, length, cols, block_rows, block_cols] = args.slice;
    const i64 at = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x * kRun, count = length - at;
    if (count <= 0) return;
    float values[kRun];
    load(values, x + at, count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const i64 place = start + at + i;
      if (i < count) values[i] *= *args.scale.at(place / cols / block_rows, place % cols / block_cols);
    }
    store(args.y + at, values, count);
  }
};

template <class In, class Fp8Type, class Blocks>
struct ScalesFromAmax {
  static constexpr Geometry geometry{kRowThreads, kRowThreads};

  struct Args {
    const In* amax;
    float* scale;
    typename Blocks::Scale* scale_inv;
    i64 count;
    ScaleRule rule;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 i = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x;
    if (i >= args.count) return;
    if constexpr (Blocks::kMx) {
      args.scale_inv[i] = ExponentRule{true}.scale(args.amax[i].to_float(), Fp8Type::kMax);
    } else {
      const float scale = args.scale[i] = args.rule.scale(args.amax[i].to_float(), Fp8Type::kMax, kFloatMax);
      args.scale_inv[i] = {1.0f / scale};
    }
  }
};
