// The first step of attention backward: delta = sum(o * do) for each query and head.
#include "common/attention.h"
#include "common/runs.h"

template <class Saved, class Up>
struct AttentionDelta {
  // The lanes that share a query and head.
  static constexpr int kLanes = 8;
  static constexpr Geometry geometry{256, 256 / kLanes};

  struct Args {
    Heads<const Saved> o;
    Heads<const Up> upstream;
    Heads<float> delta;
    const float *o_scale_inv, *do_scale_inv;
    i64 batch, tokens, heads, width;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 rows = args.batch * args.tokens * args.heads;
    if (rows == 0) return;
    const i64 row = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kLanes;
    const i64 batch = row / args.heads / args.tokens, token = row / args.heads % args.tokens, head = row % args.heads;
    float sum = 0.0f;
    for (i64 first = threadIdx.x % kLanes * kRun; first < args.width && row < rows; first += kLanes * kRun) {
      const Run<Saved> o = load_run(args.o.at(batch, token, head) + first, args.width - first);
      const Run<Up> upstream = load_run(args.upstream.at(batch, token, head) + first, args.width - first);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += o.value(i) * upstream.value(i);
    }
    sum = warp_reduce<Add, kLanes>(sum);
    if (threadIdx.x % kLanes == 0 && row < rows)
      *args.delta.at(batch, token, head) = sum * (or_one(args.o_scale_inv) * or_one(args.do_scale_inv));
  }
};
