// Copies k and v, with zeros for each key that an arbitrary mask hides from every query. Such a key may hold NaN, and
// the matrix cores would multiply that by its weight of zero. A thread takes one key.
#include "common/attention.h"

template <class T, class Bias>
struct SeenKeys {
  static constexpr Geometry geometry{64, 64};

  struct Args {
    Scores<Bias> scores;
    Heads<const T> k, v;
    Heads<T> seen_k, seen_v;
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
    const Share share = args.scores.template find_share<geometry.tile_rows>(true);
    const int key = share.first + threadIdx.x;
    if (key >= share.keys.count) return;
    const bool seen = is_seen(args.scores, share, key);
    const auto copy = [&](Heads<T> target, Heads<const T> source, i64 width) {
      const i64 token = share.keys.first + key;
      for (i64 i = 0; i < width; ++i)
        target.at(share.batch, token, share.head)[i] = seen ? source.at(share.batch, token, share.head)[i] : T{};
    };
    copy(args.seen_k, args.k, args.scores.d);
    copy(args.seen_v, args.v, args.scores.d_v);
  }
};
