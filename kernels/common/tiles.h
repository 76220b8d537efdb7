// How a block of 256 threads shares a tile, and what they do with it together.
#pragma once

#include "prelude/prelude.h"

// Each thread has one run of columns in every kBands-th row.
struct Tiling {
  static constexpr int kThreads = 256;
  static constexpr int kRows = 64;
  static constexpr int kCols = 128;
  static constexpr int kAcross = kCols / kRun;
  static constexpr int kBands = kThreads / kAcross;

  static TE_INLINE int first_row() { return threadIdx.x / kAcross; }
  static TE_INLINE int col() { return threadIdx.x % kAcross * kRun; }
};

// A tile in shared memory on its way to being transposed. Rows are padded to spread over the banks.
template <class T>
struct StagedTile {
  T item[Tiling::kRows][Tiling::kCols + 4 / sizeof(T)];

  TE_INLINE void put(int row, int col, const Pack<T, kRun>& run) {
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) item[row][col + i] = run.item[i];
  }

  // Writes element (i, j) to `target(corner.col + j, corner.row + i)`, for the first `rows` and `cols`.
  TE_INLINE void store_transposed(Matrix<T> target, Corner corner, i64 rows, i64 cols) const {
    constexpr int kWide = 16 / sizeof(T);
    constexpr int kDown = Tiling::kRows / kWide;
    __syncthreads();
    for (int piece = threadIdx.x; piece < Tiling::kCols * kDown; piece += Tiling::kThreads) {
      const int col = piece / kDown, row = piece % kDown * kWide;
      if (col >= cols || row >= rows) continue;
      Pack<T, kWide> pack;
      TE_UNROLL
      for (int i = 0; i < kWide; ++i) pack.item[i] = row + i < rows ? item[row + i][col] : T{};
      store_pack(target.at(corner.col + col, corner.row + row), pack, rows - row);
    }
    // The tile may be filled again.
    __syncthreads();
  }
};

// Adds up the threads' sums for each of the tile's columns, and writes the first `cols` of them.
TE_INLINE void store_column_sums(float* target, const float (&sums)[kRun], i64 cols) {
  __shared__ float by_band[Tiling::kBands][Tiling::kCols];
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) by_band[Tiling::first_row()][Tiling::col() + i] = sums[i];
  __syncthreads();
  if (threadIdx.x < Tiling::kCols && threadIdx.x < cols) {
    float sum = 0.0f;
    TE_UNROLL
    for (int band = 0; band < Tiling::kBands; ++band) sum += by_band[band][threadIdx.x];
    target[threadIdx.x] = sum;
  }
  // The next sums go through the same array.
  __syncthreads();
}
