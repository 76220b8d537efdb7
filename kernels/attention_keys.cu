// Copies k and v into the dense tensors that the attention kernels read: from their pages, from FP8, or under an
// arbitrary mask. A key that such a mask hides from every query becomes zeros. It may hold NaN, and the matrix cores
// would multiply that by its weight of zero.
#include "common/attention.h"

template <class T, class Stored, class Bias>
struct SeenKeys {
  static constexpr int kKeys = 64;
  static constexpr Geometry geometry{256, kKeys};

  struct Args {
    Scores<Bias> scores;
    // With pages, a page takes the place of a batch.
    Heads<const Stored> k, v;
    Heads<T> seen_k, seen_v;
    // Null without pages.
    Matrix<const int> page_table;
    i64 page_size;
  };

  static TE_INLINE bool is_seen(const Scores<Bias>& scores, const Share& share, int key) {
    const int group = scores.queries.heads / scores.keys.heads;
    const Span queries = scores.queries_of(share, {key, key + 1});
    for (int head = share.head * group; head < (share.head + 1) * group; ++head) {
      for (int query = queries.first; query < queries.end; ++query) {
        if (!*scores.entry(scores.mask, share, head, query, key)) return true;
      }
    }
    return false;
  }

  static TE_INLINE void run(const Args& args) {
    __shared__ bool seen[kKeys];
    const Share share = args.scores.template find_share<kKeys>(true);
    const int keys = clamped(share.keys.count - share.first, 0, kKeys);
    if (static_cast<int>(threadIdx.x) < keys)
      seen[threadIdx.x] = !args.scores.mask.data || is_seen(args.scores, share, share.first + threadIdx.x);
    __syncthreads();
    const auto copy = [&](Heads<T> target, Heads<const Stored> source, int width) {
      const int runs = ceil_div(width, kRun);
      for (int i = threadIdx.x; i < keys * runs; i += geometry.threads) {
        const int key = share.first + i / runs, at = i % runs * kRun;
        const Stored* from = args.page_table.data ? source.at(*args.page_table.at(share.sequence, key / args.page_size),
                                                              key % args.page_size, share.head)
                                                  : source.at(share.batch, share.keys.first + key, share.head);
        float values[kRun];
        load(values, from + at, seen[i / runs] ? width - at : 0);
        store(target.at(share.batch, share.keys.first + key, share.head) + at, values, width - at);
      }
    };
    copy(args.seen_k, args.k, args.scores.d);
    copy(args.seen_v, args.v, args.scores.d_v);
  }
};
