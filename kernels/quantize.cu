// Casts to and from the narrow formats.
#include "common/cast.h"
#include "common/cast_squares.h"

template <class In, class Out, class Blocks>
using Quantize = Cast<PlainSource<In>, Out, Blocks>;

template <class In, class Out, class>
using QuantizeSquares = CastSquares<In, Out>;

// The matrices lie back to back, and the grid has the tiles of one after the other.
template <class In, class Out>
struct MultiCastTranspose {
  using Single = CastTiles<PlainSource<In>, Out>;
  static constexpr Geometry geometry = Single::geometry;

  struct Args {
    const In* x;
    // Rows and columns of each matrix.
    const i64* shapes;
    const float* scale;
    Out* y;
    Out* y_t;
    float* amax;
    float* scale_inv;
  };

  static TE_INLINE void run(const Args& args) {
    u32 tile = blockIdx.x;
    i64 start = 0;
    for (int index = 0;; ++index) {
      const i64 rows = args.shapes[2 * index], cols = args.shapes[2 * index + 1];
      const u32 across = tiles_along(cols, geometry.tile_cols), tiles = across * tiles_along(rows, geometry.tile_rows);
      if (tile < tiles) {
        const Corner corner{i64{tile / across} * geometry.tile_rows, i64{tile % across} * geometry.tile_cols};
        const CastTargets<Out> to{
            {args.y + start, cols}, {args.y_t + start, rows}, args.scale, args.amax, args.scale_inv};
        return Single::cast_tile({{{args.x + start, cols}}, to, {rows, cols}}, {index, 0, rows, corner});
      }
      tile -= tiles;
      start += rows * cols;
    }
  }
};

template <class In, class Out, class Blocks>
struct Dequantize {
  // 16 bytes of FP8, and the shortest block.
  static constexpr int kWide = 16;
  static constexpr int kAcross = 16;
  static constexpr Geometry geometry{256, 256 / kAcross, kAcross* kWide};

  struct Args {
    Matrix<const In> x;
    BlockScales<Blocks> scales;
    const float* amax;
    Matrix<Out> y;
    i64 rows, cols;
  };

  static TE_INLINE float scale_at(const Args& args, i64 row, i64 col) {
    if constexpr (kSame<Blocks, PerTensor>) {
      return args.scales.data->to_float();
    } else if constexpr (Blocks::kNvfp4) {
      return args.scales.at(row, col) * args.amax[Blocks::kByLine ? row : 0] * (1.0f / Blocks::range());
    } else {
      return args.scales.at(row, col);
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / kAcross, col = corner.col + threadIdx.x % kAcross * kWide;
    if (row >= args.rows || col >= args.cols) return;
    const float scale_inv = scale_at(args, row, col);
    float values[kWide];
    load(values, args.x, row, col, args.cols - col);
    TE_UNROLL
    for (int i = 0; i < kWide; ++i) values[i] *= scale_inv;
    store(args.y.at(row, col), values, args.cols - col);
  }
};
