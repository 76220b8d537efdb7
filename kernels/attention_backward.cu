// Attention backward, with no atomics. One launch owns queries and writes dq; another owns keys and writes dk and dv.
// Both recompute the probabilities from the log-sum-exp.
#include "common/attention.h"
#include "common/attention_tiles.h"

// delta = sum(o * do) for each query and head. A warp takes one.
template <class T>
struct AttentionDelta {
  static constexpr Geometry geometry{256, 256 / kWarp};

  struct Args {
    Heads<const T> o, upstream;
    Heads<float> delta;
    i64 batch, tokens, heads, width;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kWarp;
    if (row >= args.batch * args.tokens * args.heads) return;
    const i64 batch = row / args.heads / args.tokens, token = row / args.heads % args.tokens, head = row % args.heads;
    const T *o = args.o.at(batch, token, head), *upstream = args.upstream.at(batch, token, head);
    float sum = 0.0f;
    for (i64 i = threadIdx.x % kWarp; i < args.width; i += kWarp) sum += o[i].to_float() * upstream[i].to_float();
    sum = warp_reduce<Add>(sum);
    if (threadIdx.x % kWarp == 0) *args.delta.at(batch, token, head) = sum;
  }
};

// A block holds 64 tokens of its own side in registers, and walks the other side in tiles. With kOwnsKeys every
// matrix of scores is transposed.
template <class T, class Bias, int kWidth, int kValueWidth, bool kOwnsKeys>
struct AttentionGradients {
  static constexpr int kThreads = kTeams * Lay::kLanes, kOwn = kTeams * kFragment;
  static constexpr int kOthers = 32, kFragments = kOthers / kFragment;
  struct Tiles {
    // k and v, or q and do.
    VectorTile<T, kOthers, kWidth> scored;
    VectorTile<T, kOthers, kValueWidth> valued;
  };
  static constexpr Geometry geometry{kThreads, kOwn, 1, sizeof(Tiles)};

  struct Args {
    Scores<Bias> scores;
    Heads<const T> q, k, v, upstream;
    Heads<const float> lse, delta;
    // dq, or dk.
    Heads<T> gradient;
    Heads<T> dv;
    // The unscaled gradient of every visible score, or null.
    Heads<float> ds;
  };

  struct Own {
    Fragment<T> scored[kWidth / kFragment], valued[kValueWidth / kFragment];
    FragmentSums gradient[kWidth / kFragment], dv[kValueWidth / kFragment];
  };

  // Turns the products into the kept probabilities, and `dp` into `ds`.
  static TE_INLINE void differentiate(const Args& args, const Share& share, int head, int start,
                                      FragmentSums (&s)[kFragments], FragmentSums (&dp)[kFragments]) {
    const Scores<Bias>& scores = args.scores;
    const int first = share.first + team_token();
    const Span own{first, first + kFragment}, others{start, start + kOthers};
    const bool plain = scores.are_plain(share, kOwnsKeys ? others : own, kOwnsKeys ? own : others);
    const float *lse = args.lse.at(share.batch, share.queries.first, head),
                *delta = args.delta.at(share.batch, share.queries.first, head);
    for_each_item<kFragments>([&](int f, int line, int item) {
      const int mine = first + Lay::line(line), other = start + f * kFragment + Lay::place(item);
      const int query = kOwnsKeys ? other : mine, key = kOwnsKeys ? mine : other;
      const float addend = plain ? 0.0f : scores.addend(share, head, query, key);
      float kept = 0.0f, ds = 0.0f;
      if (addend != minus_infinity()) {
        const float p = exp2f((s[f].at[line][item] * scores.scale + addend - lse[query]) * kLog2E);
        const bool is_kept = !scores.keep.data || *scores.entry(scores.keep, share, head, query, key);
        kept = is_kept ? p : 0.0f;
        ds = p * ((is_kept ? dp[f].at[line][item] / (1.0f - scores.dropout) : 0.0f) - delta[query]);
        if (!kOwnsKeys && args.ds.data) *scores.entry(args.ds, share, head, query, key) = ds;
      }
      s[f].at[line][item] = kept;
      dp[f].at[line][item] = ds;
    });
  }

  // Adds what the other side gives through one query head.
  static TE_INLINE void walk(const Args& args, const Share& share, int head, int kv_head, Own& own) {
    const Scores<Bias>& scores = args.scores;
    Tiles& tiles = *reinterpret_cast<Tiles*>(dynamic_shared());
    const auto seen_by = [&](Span span) {
      return kOwnsKeys ? scores.queries_of(share, span) : scores.keys_of(share, span);
    };
    const int first = share.first + team_token(), other_head = kOwnsKeys ? head : kv_head;
    const Span all = seen_by({share.first, share.first + kOwn}), mine = seen_by({first, first + kFragment});
    const Heads<const T>&scored = kOwnsKeys ? args.q : args.k, &valued = kOwnsKeys ? args.upstream : args.v;
    Copies copies;
    for (int start = all.first; start < all.end; start += kOthers) {
      // Everyone has left the last tiles.
      __syncthreads();
      const i64 token = (kOwnsKeys ? share.queries : share.keys).first + start;
      tiles.scored.template fill<kThreads>(copies, scored.at(share.batch, token, other_head), scored.token_stride,
                                           all.end - start, scores.d);
      tiles.valued.template fill<kThreads>(copies, valued.at(share.batch, token, other_head), valued.token_stride,
                                           all.end - start, scores.d_v);
      copies.commit();
      copies.wait<0>();
      __syncthreads();
      if (Lay::kLanes == kWarp && (start >= mine.end || start + kOthers <= mine.first)) continue;

      FragmentSums s[kFragments] = {}, dp[kFragments] = {};
      tiles.scored.add_products(s, own.scored);
      tiles.valued.add_products(dp, own.valued);
      differentiate(args, share, head, start, s, dp);
      tiles.scored.add_weighted(own.gradient, dp);
      if constexpr (kOwnsKeys) tiles.valued.add_weighted(own.dv, s);
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Scores<Bias>& scores = args.scores;
    const Share share = scores.template find_share<kOwn>(kOwnsKeys);
    const Tokens tokens = kOwnsKeys ? share.keys : share.queries;
    const int first = share.first + team_token(), group = scores.queries.heads / scores.keys.heads;
    const Heads<const T>&scored = kOwnsKeys ? args.k : args.q, &valued = kOwnsKeys ? args.v : args.upstream;
    Own own = {};
    load_own(own.scored, scored.at(share.batch, tokens.first + first, share.head), scored.token_stride,
             tokens.count - first, scores.d);
    load_own(own.valued, valued.at(share.batch, tokens.first + first, share.head), valued.token_stride,
             tokens.count - first, scores.d_v);
    for (int member = 0; member < (kOwnsKeys ? group : 1); ++member) {
      walk(args, share, kOwnsKeys ? share.head * group + member : share.head, share.head / group, own);
    }

    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      if (first + Lay::line(line) >= share.end) continue;
      const i64 token = tokens.first + first + Lay::line(line);
      store_line(args.gradient.at(share.batch, token, share.head), own.gradient, line, scores.scale, scores.d);
      if constexpr (kOwnsKeys) {
        store_line(args.dv.at(share.batch, token, share.head), own.dv, line, 1.0f / (1.0f - scores.dropout),
                   scores.d_v);
      }
    }
  }
};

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
