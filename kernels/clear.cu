// Zeroes a buffer that the next kernel writes only in part.
#include "prelude/prelude.h"

template <class Byte>
struct Clear {
  static constexpr Geometry geometry{256, 1, 256 * 16};

  struct Args {
    Matrix<Byte> bytes;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, 1, geometry.tile_cols);
    const i64 first = corner.col + threadIdx.x * 16;
    if (corner.row < args.rows && first < args.cols)
      store_pack(args.bytes.at(corner.row, first), Pack<Byte, 16>{}, args.cols - first);
  }
};
