// Dropout: drawing a mask, and applying one.
#include "common/random.h"
#include "common/tiles.h"

// Draws a dropout mask from a seed and an offset. Each entry depends on its own index alone.
template <class Unused = void>
struct DropoutMask {
  static constexpr Geometry geometry{256, 4, 64};

  struct Args {
    Matrix<u8> keep;
    const u64* rng_state;
    i64 rows, cols;
    float dropout;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / geometry.tile_cols, col = corner.col + threadIdx.x % geometry.tile_cols;
    if (row >= args.rows || col >= args.cols) return;
    const u64 bits = random_bits(args.rng_state, row * args.cols + col);
    *args.keep.at(row, col) = static_cast<float>(bits >> 40) * 0x1p-24f >= args.dropout;
  }
};

template <class T>
struct ApplyMask {
  static constexpr Geometry geometry{Tiling::kThreads, Tiling::kBands, Tiling::kCols};

  struct Args {
    Matrix<const T> x;
    Matrix<const u8> keep;
    Matrix<T> y;
    i64 rows, cols;
    float dropout;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + Tiling::first_row(), col = corner.col + Tiling::col(), count = args.cols - col;
    if (row >= args.rows || count <= 0) return;
    const Pack<u8, kRun> keep = load_pack<kRun>(args.keep.at(row, col), count);
    const float factor = 1.0f / (1.0f - args.dropout);
    float values[kRun];
    load(values, args.x.at(row, col), count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = keep.item[i] ? values[i] * factor : 0.0f;
    store(args.y.at(row, col), values, count);
  }
};
