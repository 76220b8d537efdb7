// The statistics and the gradient of a wide row of a whole vocabulary, from one read of memory.
//
// A block takes a row, and keeps as much of it in shared memory as fits. It reads the rest again at once, while the
// GPU's outer cache still has it. A thread reads back only what it copied itself, so no barrier guards the copies.
#include "common/cross_entropy.h"
#include "prelude/async_copy.h"

template <class In, class Out>
struct WholeRow {
  // In each turn a thread takes two runs.
  static constexpr int kThreads = 1024, kStride = kThreads * kRun, kTurn = 2 * kStride;
  // The turns that are on their way while one is summed.
  static constexpr int kAhead = 3;
  // The reductions need some shared memory too.
  static constexpr int kMostKept = (TE_SHARED_BYTES - 1024) / (kTurn * sizeof(In)) * kTurn;
  static constexpr Geometry geometry{kThreads, 1, 1, kMostKept * sizeof(In)};

  struct Args {
    Shard<In> shard;
    Gradient<Out> gradient;
    Statistics* statistics;
    Upstream upstream;
  };

  static TE_INLINE Run<In>& kept(u32 col) { return reinterpret_cast<Run<In>*>(dynamic_shared())[col / kRun]; }

  static TE_INLINE void start_turn(Copies& copies, const In* row, u32 col) {
    using Piece = Pack<In, 16 / sizeof(In)>;
    TE_UNROLL
    for (int i = 0; i < 2 * kRun; i += 16 / sizeof(In)) {
      const u32 first = col + i / kRun * kStride;
      copies.start(reinterpret_cast<Piece*>(&kept(first))[i % kRun * sizeof(In) / 16], row + first + i % kRun);
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Shard<In>& shard = args.shard;
    const i64 row = blockIdx.x;
    if (row >= shard.rows) return;
    const In* logits = shard.logits.at(row, 0);
    Out* dlogits = args.gradient.dlogits.at(row, 0);
    // Only whole turns of aligned rows are kept.
    const bool is_aligned = is_aligned_for<Run<In>>(logits) && is_aligned_for<Run<Out>>(dlogits);
    const u32 first = threadIdx.x * kRun, end = !is_aligned              ? 0
                                                : shard.cols < kMostKept ? shard.cols / kTurn * kTurn
                                                                         : kMostKept;
    Copies copies;
    const auto start = [&](u32 col) {
      if (col < end) start_turn(copies, logits, col);
      copies.commit();
    };
    TE_UNROLL
    for (int turn = 0; turn < kAhead; ++turn) start(first + turn * kTurn);
    if (threadIdx.x == 0 && is_aligned && end + kRun <= shard.cols)
      prefetch(logits + end, shard.cols - end < kTurn ? (shard.cols - end) / kRun * kRun : kTurn);
    RowGradient<In, Out> gradient(shard, args.gradient, row, {0.0f, 0.0f, args.upstream.of(row)});

    const Statistics own = shard.template summarise<kThreads>(row, [&](i64 col, Run<In>(&runs)[2]) {
      if (col < end) {
        start(col + kAhead * kTurn);
        copies.wait<kAhead>();
        runs[0] = kept(col), runs[1] = kept(col + kStride);
      } else {
        runs[0] = shard.run_at(row, col), runs[1] = shard.run_at(row, col + kStride);
      }
    });
    if (threadIdx.x == 0) args.statistics[row] = own;
    gradient.factors.shift = shift_for(own.top), gradient.factors.reciprocal = 1.0f / own.sum_of_exps;

    // The run that holds the target is written again below, which spares all others the search for it.
    if (gradient.is_ignored) {
      for (u32 col = first; col < end; col += kStride) store_run(dlogits + col, Run<Out>{}, Whole{});
    } else {
      for (u32 col = first; col < end; col += kStride)
        store_run(dlogits + col, gradient.with_target_at(-1, kept(col)), Whole{});
    }
    if (const u64 col = gradient.place / kRun * kRun; col < end && col % kStride == first)
      store_run(dlogits + col, gradient.of(col, kept(col)), Whole{});
    for (i64 col = end + first; col < shard.cols; col += kStride)
      store_run(dlogits + col, gradient.of(col, shard.run_at(row, col)), shard.cols - col);
  }
};
