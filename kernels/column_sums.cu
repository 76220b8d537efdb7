// Adds up the partial sums that tiled kernels leave for each column, in a fixed order.
#include "common/tiles.h"

template <class Out>
struct ColumnSums {
  static constexpr Geometry geometry{Tiling::kThreads, 1, Tiling::kCols};

  struct Args {
    Matrix<const f32> partial_sums;
    Out* sums;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ float totals[Tiling::kCols];
    const i64 first = static_cast<i64>(blockIdx.x) * Tiling::kCols, col = first + Tiling::col();
    float sums[kRun] = {};
    for (i64 row = Tiling::first_row(); row < args.rows && col < args.cols; row += Tiling::kBands) {
      float values[kRun];
      load(values, args.partial_sums.at(row, col), args.cols - col);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] += values[i];
    }
    store_column_sums(totals, sums, Tiling::kCols);
    if (threadIdx.x < Tiling::kCols && first + threadIdx.x < args.cols) {
      args.sums[first + threadIdx.x] = Out::from(totals[threadIdx.x]);
    }
  }
};
