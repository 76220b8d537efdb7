// Casts to and from FP8.
#include "common/cast.h"

template <class In>
struct PlainSource {
  static constexpr int kParts = 1;
  Matrix<const In> x;

  TE_INLINE void read(int, i64 row, i64 col, i64 count, float (&values)[kRun]) const {
    load(values, x.at(row, col), count);
  }
};

template <class In, class Out>
using Quantize = CastTiles<PlainSource<In>, Out>;

template <class In, class Out>
struct Dequantize {
  // 16 bytes of FP8.
  static constexpr int kWide = 16;
  static constexpr int kAcross = 16;
  static constexpr Geometry geometry{256, 256 / kAcross, kAcross* kWide};

  struct Args {
    Matrix<const In> x;
    const float* scale_inv;
    Matrix<Out> y;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / kAcross, col = corner.col + threadIdx.x % kAcross * kWide;
    if (row >= args.rows || col >= args.cols) return;
    const float scale_inv = *args.scale_inv;
    float values[kWide];
    load(values, args.x.at(row, col), args.cols - col);
    TE_UNROLL
    for (int i = 0; i < kWide; ++i) values[i] *= scale_inv;
    store(args.y.at(row, col), values, args.cols - col);
  }
};
