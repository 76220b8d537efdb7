// Attention backward, with no atomics. One launch owns queries and writes dq; another owns keys and writes dk and dv.
// Both recompute the probabilities from the log-sum-exp.
#include "common/attention.h"
#include "common/attention_tiles.h"

// delta = sum(o * do) for each query and head. A warp takes one.
template <class Saved, class Up>
struct AttentionDelta {
  static constexpr Geometry geometry{256, 256 / kWarp};

  struct Args {
    Heads<const Saved> o;
    Heads<const Up> upstream;
    Heads<float> delta;
    const float *o_scale_inv, *do_scale_inv;
    i64 batch, tokens, heads, width;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 row = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kWarp;
    if (row >= args.batch * args.tokens * args.heads) return;
    const i64 batch = row / args.heads / args.tokens, token = row / args.heads % args.tokens, head = row % args.heads;
    const Saved* o = args.o.at(batch, token, head);
    const Up* upstream = args.upstream.at(batch, token, head);
    float sum = 0.0f;
    for (i64 i = threadIdx.x % kWarp; i < args.width; i += kWarp) sum += o[i].to_float() * upstream[i].to_float();
    sum = warp_reduce<Add>(sum);
    if (threadIdx.x % kWarp == 0)
      *args.delta.at(batch, token, head) = sum * (or_one(args.o_scale_inv) * or_one(args.do_scale_inv));
  }
};

template <bool kFirst, class A, class B>
TE_INLINE auto either(A first, B second) {
  if constexpr (kFirst) {
    return first;
  } else {
    return second;
  }
}

// A block holds 64 tokens of its own side in registers, and walks the other side in tiles. With kOwnsKeys every
// matrix of scores is transposed. FP8 operands are decoded to bf16, which holds them all.
template <class Stored, class Up, class Out, class Bias, int kWidth, int kValueWidth, bool kOwnsKeys>
struct AttentionGradients {
  static constexpr bool kFp8 = sizeof(Stored) == 1;
  using T = decltype(either<kFp8>(bf16{}, Stored{}));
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
    Heads<const Stored> q, k, v;
    Heads<const Up> upstream;
    Heads<const float> lse, delta;
    // dq, or dk.
    Heads<Out> gradient;
    Heads<Out> dv;
    // The unscaled gradient of every visible score, or null.
    Heads<float> ds;
    // Of FP8 tensors, and otherwise null.
    const float *q_scale_inv, *k_scale_inv, *v_scale_inv, *do_scale_inv, *out_scale;
    float* amax;
    float p_scale, ds_scale;
  };

  static TE_INLINE float unit(const float* scale) { return kFp8 ? or_one(scale) : 1.0f; }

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
    const float factor = scores.scale * unit(args.q_scale_inv) * unit(args.k_scale_inv);
    const float dp_factor = unit(args.do_scale_inv) * unit(args.v_scale_inv) / (1.0f - scores.dropout);
    for_each_item<kFragments>([&](int f, int line, int item) {
      const int mine = first + Lay::line(line), other = start + f * kFragment + Lay::place(item);
      const int query = kOwnsKeys ? other : mine, key = kOwnsKeys ? mine : other;
      const float addend = plain ? 0.0f : scores.addend(share, head, query, key);
      float kept = 0.0f, ds = 0.0f;
      if (addend != minus_infinity()) {
        float score = s[f].at[line][item] * factor, slope = 1.0f;
        if (scores.softcap > 0.0f) {
          const float squashed = tanhf(score / scores.softcap);
          score = scores.softcap * squashed;
          slope = 1.0f - squashed * squashed;
        }
        const float p = exp2f((score + addend - lse[query]) * kLog2E);
        const bool is_kept = !scores.keep.data || *scores.entry(scores.keep, share, head, query, key);
        kept = is_kept ? p : 0.0f;
        ds = p * ((is_kept ? dp[f].at[line][item] * dp_factor : 0.0f) - delta[query]);
        if (!kOwnsKeys && args.ds.data) *scores.entry(args.ds, share, head, query, key) = ds;
        ds *= slope;
        if constexpr (kFp8) {
          kept = Stored::from(kept * args.p_scale).to_float();
          ds = Up::from(ds * (scores.scale * args.ds_scale)).to_float();
        }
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
    const auto scored = either<kOwnsKeys>(args.q, args.k);
    const auto valued = either<kOwnsKeys>(args.upstream, args.v);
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
    const auto scored = either<kOwnsKeys>(args.k, args.q);
    const auto valued = either<kOwnsKeys>(args.v, args.upstream);
    Own own = {};
    load_own(own.scored, scored.at(share.batch, tokens.first + first, share.head), scored.token_stride,
             tokens.count - first, scores.d);
    load_own(own.valued, valued.at(share.batch, tokens.first + first, share.head), valued.token_stride,
             tokens.count - first, scores.d_v);
    for (int member = 0; member < (kOwnsKeys ? group : 1); ++member) {
      walk(args, share, kOwnsKeys ? share.head * group + member : share.head, share.head / group, own);
    }

    const float factor = kFp8 ? unit(kOwnsKeys ? args.q_scale_inv : args.k_scale_inv) / args.ds_scale : scores.scale;
    const float dv_factor = kFp8 ? unit(args.do_scale_inv) / args.p_scale : 1.0f / (1.0f - scores.dropout);
    float amax = 0.0f;
    const auto write = [&](Heads<Out> target, const auto& sums, int line, float factor, int width) {
      if constexpr (sizeof(Out) == 1) {
        TE_UNROLL
        for (const FragmentSums& fragment : sums)
          amax = fmaxf(amax, largest_magnitude(fragment.at[line]) * fabsf(factor));
        factor *= *args.out_scale;
      }
      store_line(target.at(share.batch, tokens.first + first + Lay::line(line), share.head), sums, line, factor, width);
    };
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      if (first + Lay::line(line) >= share.end) continue;
      write(args.gradient, own.gradient, line, factor, scores.d);
      if constexpr (kOwnsKeys) write(args.dv, own.dv, line, dv_factor, scores.d_v);
    }
    if constexpr (sizeof(Out) == 1) update_amax<kThreads>(args.amax, amax);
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
