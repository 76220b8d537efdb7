// Scaled and masked softmax. Each thread keeps its first kKept runs in registers, and reads any further ones twice.
#include "common/exponentials.h"
#include "common/rows.h"

template <class In, class Out, bool kWideRows, int kKept>
struct SoftmaxForward {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Matrix<const In> x;
    Matrix<Out> y;
    const u8* mask;
    // In bytes, and 0 along an axis that shares the mask.
    i64 mask_batch_stride, mask_head_stride, mask_query_stride;
    i64 rows, heads, sq, sk;
    // Query i sees the keys below `first_hidden + i`.
    i64 first_hidden;
    float scale;
  };

  struct Row {
    const In* x;
    const u8* mask;
    i64 seen;
    float scale;

    TE_INLINE Pack<In, kRun> fetch(i64 col) const { return load_pack<kRun>(x + col, seen - col); }

    TE_INLINE void logits(const Pack<In, kRun>& run, i64 col, float (&values)[kRun]) const {
      const int count = seen - col < kRun ? seen - col : kRun;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = i < count ? run.item[i].to_float() * scale : minus_infinity();
      if (!mask) return;
      const Pack<u8, kRun> hidden = load_pack<kRun>(mask + col, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) values[i] = hidden.item[i] ? minus_infinity() : values[i];
    }
  };

  static TE_INLINE Row find_row(const Args& args, i64 row) {
    const i64 query = row % args.sq, limit = args.first_hidden + query;
    const u8* mask = args.mask;
    if (mask) {
      const i64 head = row / args.sq % args.heads, batch = row / args.sq / args.heads;
      mask += batch * args.mask_batch_stride + head * args.mask_head_stride + query * args.mask_query_stride;
    }
    return {args.x.at(row, 0), mask, limit < args.sk ? limit : args.sk, args.scale};
  }

  static TE_INLINE void run(const Args& args) {
    const i64 index = Group::row();
    if (index >= args.rows) return;
    const Row row = find_row(args, index);

    // All loads are under way before the first is needed.
    Pack<In, kRun> fetched[kKept];
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) < row.seen) fetched[k] = row.fetch(Group::start(k));
    }
    float kept[kKept][kRun] = {}, other[kRun];
    RunningSum rest;
    const auto take_in = [&](i64 col, i64) {
      row.logits(row.fetch(col), col, other);
      rest.add(other);
    };
    Group::for_each_run(row.seen, take_in, kKept);
    float top = rest.top;
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) >= row.seen) continue;
      row.logits(fetched[k], Group::start(k), kept[k]);
      top = largest_of(top, kept[k]);
    }
    top = Group::largest(top);

    const float shift = shift_for(top);
    float sum = rest.sum_under(top);
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) >= row.seen) continue;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += kept[k][i] = expf(kept[k][i] - shift);
    }
    sum = Group::sum(sum);

    const float factor = sum == 0.0f ? 0.0f : 1.0f / sum;
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) >= args.sk) continue;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) kept[k][i] *= factor;
      store(args.y.at(index, Group::start(k)), kept[k], args.sk - Group::start(k));
    }
    const auto give_out = [&](i64 col, i64 count) {
      if (col < row.seen) row.logits(row.fetch(col), col, other);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) other[i] = col < row.seen ? expf(other[i] - shift) * factor : 0.0f;
      store(args.y.at(index, col), other, count);
    };
    Group::for_each_run(args.sk, give_out, kKept);
  }
};

template <class Y, class Dy, bool kWideRows, int kKept>
struct SoftmaxBackward {
  using Group = RowGroup<kWideRows>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Matrix<const Y> y;
    Matrix<const Dy> dy;
    Matrix<Dy> dx;
    i64 rows, cols;
    float scale;
  };

  struct Run {
    Pack<Y, kRun> y;
    Pack<Dy, kRun> dy;

    TE_INLINE float dot() const {
      float sum = 0.0f;
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += y.item[i].to_float() * dy.item[i].to_float();
      return sum;
    }
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = Group::row();
    if (row >= args.rows) return;
    const auto fetch = [&](i64 col) {
      const i64 count = args.cols - col;
      return Run{load_pack<kRun>(args.y.at(row, col), count), load_pack<kRun>(args.dy.at(row, col), count)};
    };
    Run kept[kKept];
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) < args.cols) kept[k] = fetch(Group::start(k));
    }
    float along = 0.0f;
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) < args.cols) along += kept[k].dot();
    }
    Group::for_each_run(args.cols, [&](i64 col, i64) { along += fetch(col).dot(); }, kKept);
    along = Group::sum(along);

    const auto give_out = [&](const Run& run, i64 col) {
      float dx[kRun];
      TE_UNROLL
      for (int i = 0; i < kRun; ++i)
        dx[i] = run.y.item[i].to_float() * (run.dy.item[i].to_float() - along) * args.scale;
      store(args.dx.at(row, col), dx, args.cols - col);
    };
    TE_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (Group::start(k) < args.cols) give_out(kept[k], Group::start(k));
    }
    Group::for_each_run(args.cols, [&](i64 col, i64) { give_out(fetch(col), col); }, kKept);
  }
};
