// Scaled and masked softmax.
#include "common/approximate.h"
#include "common/exponentials.h"
#include "common/kept_rows.h"

// Without kMasked, `mask` is not looked at.
template <class In, class Out, bool kWhole, bool kMasked>
struct SoftmaxForward {
  using Row = KeptRow<256, kWhole ? 8 : 2, kWhole>;
  using Count = typename Row::Count;
  static constexpr Geometry geometry = Row::geometry;

  struct Args {
    Matrix<const In> x;
    Matrix<Out> y;
    const u8* mask;
    // In bytes, and 0 along an axis that shares the mask.
    i64 mask_batch_stride, mask_head_stride, mask_query_stride;
    i64 heads, sq;
    // Query i sees the keys below `first_hidden + i`.
    i64 first_hidden;
    RowShape shape;
    float scale;
  };

  struct Fetched {
    Run<In> x;
    Run<u8> hidden;
  };

  struct Keys {
    const In* x;
    const u8* mask;
    i64 seen;
    float scale;

    TE_INLINE Fetched fetch(i64 col, Count count) const {
      return {load_run(x + col, count), kMasked && mask ? load_run(mask + col, count) : Run<u8>{}};
    }

    TE_INLINE void logits(const Fetched& run, i64 col, float (&values)[kRun]) const {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = run.x.value(i) * scale;
      if (!(kMasked && mask) && col <= seen - kRun) return;
      const int count = seen - col < kRun ? seen - col : kRun;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = i >= count || run.hidden.code(i) ? minus_infinity() : values[i];
    }
  };

  static TE_INLINE Keys find_keys(const Args& args, i64 row, i64 cols) {
    const u8* mask = kMasked ? args.mask : nullptr;
    // The loads would wait for this division.
    const i64 query = mask || args.first_hidden < args.shape.cols ? row % args.sq : 0,
              limit = args.first_hidden + query;
    if (mask) {
      const i64 head = row / args.sq % args.heads, batch = row / args.sq / args.heads;
      mask += batch * args.mask_batch_stride + head * args.mask_head_stride + query * args.mask_query_stride;
    }
    return {args.x.at(row, 0), mask, limit < cols ? limit : cols, args.scale};
  }

  static TE_INLINE void run(const Args& args) {
    if (args.shape.rows == 0) return;
    const Row row(args.shape, blockIdx.x);
    const Keys keys = find_keys(args, row.index, row.cols);
    Fetched fetched[Row::kKept];
    row.for_kept(keys.seen, [&](int k, i64 col, Count count) { fetched[k] = keys.fetch(col, count); });
    if (keys.seen == args.shape.cols) Row(args.shape, blockIdx.x + kBlocksAhead).ask_for(args.x, keys.seen);

    float kept[Row::kKept][kRun] = {}, top = minus_infinity();
    row.for_kept(keys.seen, [&](int k, i64 col, Count) {
      keys.logits(fetched[k], col, kept[k]);
      top = largest_of(top, kept[k]);
    });
    RunningSum rest;
    row.for_rest(keys.seen, [&](i64 col, Count count) {
      float logits[kRun];
      keys.logits(keys.fetch(col, count), col, logits);
      rest.add(logits);
    });
    top = row.largest(fmaxf(top, rest.top));

    const float shift = shift_for(top);
    float sum = rest.sum_under(top);
    row.for_kept(keys.seen, [&](int k, i64, Count) {
      float part = 0.0f;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) part += kept[k][i] = quick_exp(kept[k][i] - shift);
      sum += part;
    });
    sum = row.sum(sum);

    const float factor = sum == 0.0f ? 0.0f : 1.0f / sum;
    Out* y = args.y.at(row.index, 0);
    const auto give_out = [&](float(&weights)[kRun], i64 col, Count count) {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) weights[i] *= factor;
      store_run(y + col, Run<Out>::from(weights), count);
    };
    row.for_kept(row.cols, [&](int k, i64 col, Count count) { give_out(kept[k], col, count); });
    row.for_rest(row.cols, [&](i64 col, Count count) {
      float weights[kRun] = {};
      if (col < keys.seen) {
        keys.logits(keys.fetch(col, count), col, weights);
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) weights[i] = quick_exp(weights[i] - shift);
      }
      give_out(weights, col, count);
    });
  }
};

template <class Y, class Dy, bool kWhole>
struct SoftmaxBackward {
  using Row = KeptRow<kWhole ? 512 : 256, kWhole ? 4 : 2, kWhole>;
  using Count = typename Row::Count;
  static constexpr Geometry geometry = Row::geometry;

  struct Args {
    Matrix<const Y> y;
    Matrix<const Dy> dy;
    Matrix<Dy> dx;
    RowShape shape;
    float scale;
  };

  struct Fetched {
    Run<Y> y;
    Run<Dy> dy;
  };

  static TE_INLINE void run(const Args& args) {
    const Row row(args.shape, blockIdx.x);
    const Y* y = args.y.at(row.index, 0);
    const Dy* dy = args.dy.at(row.index, 0);
    const auto fetch = [&](i64 col, Count count) {
      return Fetched{load_run(y + col, count), load_run(dy + col, count)};
    };
    Fetched kept[Row::kKept];
    row.keep(kept, fetch);

    float along = 0.0f;
    row.pass(kept, fetch, [&](const Fetched& run, i64, Count) {
      float part = 0.0f;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) part += run.y.value(i) * run.dy.value(i);
      along += part;
    });
    along = row.sum(along);

    Dy* dx = args.dx.at(row.index, 0);
    row.pass(kept, fetch, [&](const Fetched& run, i64 col, Count count) {
      float values[kRun];
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = run.y.value(i) * (run.dy.value(i) - along) * args.scale;
      store_run(dx + col, Run<Dy>::from(values), count);
    });
  }
};
