// Appends the keys or the values of new tokens to a paged cache. A warp takes one head of one token.
#include "common/attention.h"
#include "common/rows.h"

template <class In, class Out>
struct AppendToCache {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Heads<const In> fresh;
    // A page takes the place of a batch.
    Heads<Out> cache;
    Matrix<const int> page_table;
    // The prefix sums of the new tokens, and of all tokens.
    const int *new_sums, *all_sums;
    const float* scale;
    i64 sequences, most_tokens, heads, width, page_size;
    int back_to_back;
  };

  static TE_INLINE void run(const Args& args) {
    if (Group::row() >= (args.back_to_back ? 1 : args.sequences) * args.most_tokens * args.heads) return;
    const i64 head = Group::row() % args.heads, token = Group::row() / args.heads % args.most_tokens;
    i64 sequence = Group::row() / args.heads / args.most_tokens;
    while (args.back_to_back && sequence + 1 < args.sequences && args.new_sums[sequence + 1] <= token) ++sequence;
    const i64 step = args.back_to_back ? token - args.new_sums[sequence] : token;
    const i64 fresh = args.new_sums[sequence + 1] - args.new_sums[sequence];
    if (step >= fresh) return;
    const i64 position = args.all_sums[sequence + 1] - args.all_sums[sequence] - fresh + step;
    const In* from = args.fresh.at(sequence, token, head);
    Out* to = args.cache.at(*args.page_table.at(sequence, position / args.page_size), position % args.page_size, head);
    Group::for_each_run(args.width, [&](i64 at, i64 count) {
      if constexpr (kSame<In, Out>) {
        store_pack(to + at, load_pack<kRun>(from + at, count), count);
      } else {
        float values[kRun];
        load(values, from + at, count);
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) values[i] *= *args.scale;
        store(to + at, values, count);
      }
    });
  }
};
