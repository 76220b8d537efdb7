// A tile that goes through shared memory, so that neighbouring threads write neighbouring runs of its transpose.
#pragma once

#include "common/runs.h"
#include "common/tiles.h"

template <class T, int kRows>
struct StagedTile {
  Run<T> runs[kRows][Tiling::kAcross];

  // Every eighth row has its runs in another order, which spreads a column of them over the banks.
  TE_INLINE Run<T>& at(int row, int col) { return runs[row][(col ^ row) / kRun]; }

  // Writes element (i, j) to `target(corner.row + i, corner.col + j)`, for the first `rows` and `cols`.
  TE_INLINE void store(Matrix<T> target, Corner corner, i64 rows, i64 cols) {
    __syncthreads();
    const int col = Tiling::col();
    for (int row = Tiling::first_row(); row < kRows && row < rows && col < cols; row += Tiling::kBands) {
      store_run(target.at(corner.row + row, corner.col + col), at(row, col), cols - col);
    }
  }

  // Writes it to `target(corner.col + j, corner.row + i)`. Each thread turns an 8x8 patch over in its registers.
  TE_INLINE void store_transposed(Matrix<T> target, Corner corner, i64 rows, i64 cols) {
    constexpr int kDown = kRows / kRun;
    __syncthreads();
    const int row = threadIdx.x % kDown * kRun, col = threadIdx.x / kDown * kRun;
    if (col >= Tiling::kCols || col >= cols || row >= rows) return;
    Run<T> patch[kRun];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) patch[i] = at(row + i, col);
    TE_UNROLL
    for (int j = 0; j < kRun; ++j) {
      Run<T> turned{};
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) turned.set(i, patch[i].code(j));
      if (col + j < cols) store_run(target.at(corner.col + col + j, corner.row + row), turned, rows - row);
    }
  }
};
