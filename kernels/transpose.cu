// A transpose through shared memory. `Bits` is an unsigned type as wide as an element.
#include "common/source.h"
#include "common/staged_tile.h"

template <class Bits>
struct Transpose {
  using Source = PlainSource<Bits, Tiling::kRows / Tiling::kBands>;
  static constexpr Geometry geometry{Tiling::kThreads, Tiling::kRows, Tiling::kCols};

  struct Args {
    Matrix<const Bits> x;
    Matrix<Bits> y;
    i64 rows, cols;
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ StagedTile<Bits, Tiling::kRows> staged;
    const Corner corner = block_corner(args.cols, Tiling::kRows, Tiling::kCols);
    const i64 rows = args.rows - corner.row, cols = args.cols - corner.col;
    const int col = Tiling::col();
    const int row = Tiling::first_row();
    Run<Bits> runs[Source::kDepth] = {};
    fetch_runs(Source{args.x}, {corner.row + row, corner.col + col}, Tiling::kBands, rows - row, cols - col, runs);
    TE_UNROLL
    for (int k = 0; k < Source::kDepth; ++k) staged.at(row + k * Tiling::kBands, col) = runs[k];
    staged.store_transposed(args.y, corner, rows, cols);
  }
};
