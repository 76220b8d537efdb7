// The last step of attention backward, where there is a bias.
#include "common/attention.h"

// Adds `ds` over the batches and heads that share a bias. A thread takes one entry of `dbias`.
template <class Bias>
struct BiasGradient {
  static constexpr Geometry geometry{256, 4, 64};

  struct Args {
    // Zeros where nothing is visible.
    Heads<const float> ds;
    Matrix<Bias> dbias;
    i64 batch, heads, queries, keys, bias_batch, bias_heads;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.keys, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / geometry.tile_cols, key = corner.col + threadIdx.x % geometry.tile_cols;
    if (row >= args.bias_batch * args.bias_heads * args.queries || key >= args.keys) return;
    float sum = 0.0f;
    for (i64 batch = row / args.queries / args.bias_heads; batch < args.batch; batch += args.bias_batch) {
      for (i64 head = row / args.queries % args.bias_heads; head < args.heads; head += args.bias_heads) {
        sum += args.ds.at(batch, row % args.queries, head)[key];
      }
    }
    *args.dbias.at(row, key) = Bias::from(sum);
  }
};
