// Adds up the partial sums that tiled kernels leave for each column, in a fixed order.
#include "common/tiles.h"

template <class Out>
struct ColumnSums {
  // There is little to add, so narrow tiles keep each thread's chain of loads short.
  static constexpr int kAcross = 4, kBands = Tiling::kThreads / kAcross;
  static constexpr Geometry geometry{Tiling::kThreads, 1, kAcross* kRun};

  struct Job {
    Matrix<const f32> partial_sums;
    Out* sums;
  };

  struct Args {
    // The grid has a row of tiles for each that is in use.
    Job jobs[2];
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ float totals[geometry.tile_cols];
    const Corner corner = block_corner(args.cols, 1, geometry.tile_cols);
    const Job job = corner.row == 0 ? args.jobs[0] : args.jobs[1];
    const i64 col = corner.col + threadIdx.x % kAcross * kRun;
    float sums[kRun] = {};
    for (i64 row = threadIdx.x / kAcross; row < args.rows && col < args.cols; row += kBands) {
      float values[kRun];
      load(values, job.partial_sums.at(row, col), args.cols - col);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] += values[i];
    }
    store_column_sums(totals, sums, geometry.tile_cols, kAcross);
    if (threadIdx.x < geometry.tile_cols && corner.col + threadIdx.x < args.cols) {
      job.sums[corner.col + threadIdx.x] = Out::from(totals[threadIdx.x]);
    }
  }
};
