// A transpose through shared memory. `Bits` is an unsigned type as wide as an element.
#include "common/tiles.h"

template <class Bits>
struct Transpose {
  static constexpr Geometry geometry{Tiling::kThreads, Tiling::kRows, Tiling::kCols};

  struct Args {
    Matrix<const Bits> x;
    Matrix<Bits> y;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ StagedTile<Bits> staged;
    const Corner corner = block_corner(args.cols, Tiling::kRows, Tiling::kCols);
    const i64 rows = args.rows - corner.row, cols = args.cols - corner.col;
    const int col = Tiling::col();
    for (int row = Tiling::first_row(); row < Tiling::kRows && row < rows && col < cols; row += Tiling::kBands) {
      staged.put(row, col, load_pack<kRun>(args.x.at(corner.row + row, corner.col + col), cols - col));
    }
    staged.store_transposed(args.y, corner, rows, cols);
  }
};
