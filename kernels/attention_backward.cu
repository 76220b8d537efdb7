// Attention backward, with no atomics. One launch owns queries and writes dq; another owns keys and writes dk and dv.
// Both recompute the probabilities from the log-sum-exp.
#include "common/approximate.h"
#include "common/attention.h"
#include "common/attention_tiles.h"

// A block holds 64 tokens of its own side, and walks the other side in tiles. With kOwnsKeys every matrix of scores is
// transposed. FP8 operands are decoded to bf16, which holds them all.
//
// kSimple promises 16-bit operands, and scores that are just the scaled products, hidden only by the band.
template <class Stored, class Up, class Out, class Bias, int kWidth, int kValueWidth, bool kOwnsKeys, bool kSimple>
struct AttentionGradients {
  static constexpr bool kFp8 = sizeof(Stored) == 1;
  using T = Either<kFp8, bf16, Stored>;
  static constexpr int kThreads = kTeams * Lay::kLanes, kOwn = kTeams * kFragment;
  // `wgmma` takes 64 channels at a time, and wider heads would not fit its registers.
  static constexpr bool kInWarpgroups = kHasWarpgroupStep<Stored> && kWidth >= 64 && kWidth <= 128;
  static constexpr int kOthers = kInWarpgroups ? 64 : 32, kFragments = kOthers / kFragment;
  // With two, one is filled while the other is read.
  static constexpr int kBuffers = kInWarpgroups ? 2 : 1;

  using ScoredTile = Either<kInWarpgroups, WarpgroupTile<T, kOthers, kWidth>, VectorTile<T, kOthers, kWidth>>;
  using ValuedTile = Either<kInWarpgroups, WarpgroupTile<T, kOthers, kValueWidth>, VectorTile<T, kOthers, kValueWidth>>;
  // k and v, or q and do.
  struct Tiles {
    ScoredTile scored;
    ValuedTile valued;
  };
  struct Statistic {
    float lse, delta;
  };
  struct Shared {
    // A warpgroup's own vectors come after the other side's. Other teams hold theirs in registers.
    Tiles tiles[kBuffers + kInWarpgroups];
    // Of the queries in each buffer, with kOwnsKeys.
    alignas(16) Statistic statistics[kBuffers][kOthers];
  };
  static constexpr Geometry geometry{kThreads, kOwn, 1, sizeof(Shared), kInWarpgroups ? 2 : 0};

  static TE_INLINE Shared& shared() { return *reinterpret_cast<Shared*>(dynamic_shared()); }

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
    // Of this lane's lines, if they are queries.
    Statistic statistics[Lay::kLines];
  };

  // The other side's tokens that meet any of these.
  static TE_INLINE Span seen_by(const Scores<Bias>& scores, const Share& share, Span own) {
    return kOwnsKeys ? scores.queries_of(share, own) : scores.keys_of(share, own);
  }

  // `query` counts from the start of the sequence. One past its end gets zeros.
  static TE_INLINE Statistic load_statistic(const Args& args, const Share& share, int head, int query) {
    if (query >= share.queries.count) return {};
    const i64 token = share.queries.first + query;
    return {*args.lse.at(share.batch, token, head), *args.delta.at(share.batch, token, head)};
  }

  // `differentiate` for kSimple.
  template <class F>
  static TE_INLINE void differentiate_simply(const Scores<Bias>& scores, const Share& share, int start, F statistic,
                                             FragmentSums (&s)[kFragments], FragmentSums (&dp)[kFragments]) {
    for_each_item<kFragments>([&](int f, int line, int item) {
      const Statistic query = statistic(f, line, item);
      s[f].at[line][item] = quick_exp(s[f].at[line][item] * scores.scale - query.lse);
      dp[f].at[line][item] = s[f].at[line][item] * (dp[f].at[line][item] - query.delta);
    });
    const int first = share.first + team_token();
    const Span own{first, first + kFragment}, others{start, start + kOthers};
    if (scores.are_plain(share, kOwnsKeys ? others : own, kOwnsKeys ? own : others)) return;
    Span seen[Lay::kLines];
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line)
      seen[line] = seen_by(scores, share, {first + Lay::line(line), first + Lay::line(line) + 1});
    for_each_item<kFragments>([&](int f, int line, int item) {
      const int other = start + f * kFragment + Lay::place(item);
      const bool visible = (other >= seen[line].first) & (other < seen[line].end);
      s[f].at[line][item] = visible ? s[f].at[line][item] : 0.0f;
      dp[f].at[line][item] = visible ? dp[f].at[line][item] : 0.0f;
    });
  }

  // Turns the products into the kept probabilities, and `dp` into `ds`. `statistic` gives that of an item's query.
  template <class F>
  static TE_INLINE void differentiate(const Args& args, const Share& share, int head, int start, F statistic,
                                      FragmentSums (&s)[kFragments], FragmentSums (&dp)[kFragments]) {
    const Scores<Bias>& scores = args.scores;
    const int first = share.first + team_token();
    const Span own{first, first + kFragment}, others{start, start + kOthers};
    const bool plain = scores.are_plain(share, kOwnsKeys ? others : own, kOwnsKeys ? own : others);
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
        const float p = exp2f((score + addend - statistic(f, line, item).lse) * kLog2E);
        const bool is_kept = !scores.keep.data || *scores.entry(scores.keep, share, head, query, key);
        kept = is_kept ? p : 0.0f;
        ds = p * ((is_kept ? dp[f].at[line][item] * dp_factor : 0.0f) - statistic(f, line, item).delta);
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

  // Adds what the other side's tokens in this buffer give. They are those from `start` on.
  static TE_INLINE void add_tile(const Args& args, const Share& share, int head, int start, int buffer, Own& own) {
    const Tiles& tiles = shared().tiles[buffer];
    FragmentSums s[kFragments] = {}, dp[kFragments] = {};
    if constexpr (kInWarpgroups) {
      tiles.scored.add_products(s, shared().tiles[kBuffers].scored);
      tiles.valued.add_products(dp, shared().tiles[kBuffers].valued);
    } else {
      tiles.scored.add_products(s, own.scored);
      tiles.valued.add_products(dp, own.valued);
    }
    const auto statistic = [&](int f, int line, int item) {
      return kOwnsKeys ? shared().statistics[buffer][f * kFragment + Lay::place(item)] : own.statistics[line];
    };
    if constexpr (kSimple) {
      differentiate_simply(args.scores, share, start, statistic, s, dp);
    } else {
      differentiate(args, share, head, start, statistic, s, dp);
    }
    tiles.scored.add_weighted(own.gradient, dp);
    if constexpr (kOwnsKeys) tiles.valued.add_weighted(own.dv, s);
  }

  // Adds what the other side gives through one query head.
  static TE_INLINE void walk(const Args& args, const Share& share, int head, int kv_head, Copies& copies, Own& own) {
    const Scores<Bias>& scores = args.scores;
    const int first = share.first + team_token(), other_head = kOwnsKeys ? head : kv_head;
    const Span all = seen_by(scores, share, {share.first, share.first + kOwn});
    const Span mine = seen_by(scores, share, {first, first + kFragment});
    const auto scored = either<kOwnsKeys>(args.q, args.k);
    const auto valued = either<kOwnsKeys>(args.upstream, args.v);
    const i64 first_token = (kOwnsKeys ? share.queries : share.keys).first;
    typename ScoredTile::template Feed<kThreads, Stored> of_scored(
        scored.at(share.batch, first_token + all.first, other_head), scored.token_stride);
    typename ValuedTile::template Feed<kThreads, Either<kOwnsKeys, Up, Stored>> of_valued(
        valued.at(share.batch, first_token + all.first, other_head), valued.token_stride);
    const bool carries_statistic = kOwnsKeys && threadIdx.x < kOthers;
    Statistic carried;
    const auto fill = [&](int buffer, int start) {
      if (start >= all.end) return;
      Tiles& tiles = shared().tiles[buffer];
      of_scored.fill(copies, tiles.scored, all.end - start, scores.d);
      of_valued.fill(copies, tiles.valued, all.end - start, scores.d_v);
      copies.commit();
      of_scored.go_down();
      of_valued.go_down();
      if (carries_statistic) carried = load_statistic(args, share, head, start + threadIdx.x);
    };
    fill(0, all.first);
    for (int start = all.first, buffer = 0; start < all.end; start += kOthers, buffer ^= kBuffers - 1) {
      if (carries_statistic) shared().statistics[buffer][threadIdx.x] = carried;
      copies.wait<0>();
      // This buffer is full, and everyone has left the other.
      __syncthreads();
      if (kBuffers > 1) fill(1 - buffer, start + kOthers);
      // Only a team that multiplies alone may skip a tile.
      if (kInWarpgroups || Lay::kLanes < kWarp || (start < mine.end && start + kOthers > mine.first))
        add_tile(args, share, head, start, buffer, own);
      if (kBuffers > 1 && start + kOthers < all.end) continue;
      // Everyone has left the last tiles.
      __syncthreads();
      fill(0, start + kOthers);
    }
  }

  // Brings the block's own vectors to the tile, or this team's to its fragments.
  template <class Source, class Tile, class Fragments>
  static TE_INLINE void take(Copies& copies, const Share& share, Source source, Tile& tile, Fragments& fragments,
                             int width) {
    const Tokens tokens = kOwnsKeys ? share.keys : share.queries;
    const int first = share.first + (kInWarpgroups ? 0 : team_token());
    const auto* start = source.at(share.batch, tokens.first + first, share.head);
    if constexpr (kInWarpgroups) {
      tile.template fill<kThreads>(copies, start, source.token_stride, tokens.count - first, width);
    } else {
      load_own(fragments, start, source.token_stride, tokens.count - first, width);
    }
  }

  // Writes one of this lane's lines, and gives the largest magnitude that went into an FP8 cast.
  template <int N>
  static TE_INLINE float write(const Args& args, Out* target, const FragmentSums (&sums)[N], int line, float factor,
                               int width) {
    float amax = 0.0f;
    if constexpr (sizeof(Out) == 1) {
      TE_UNROLL
      for (const FragmentSums& fragment : sums)
        amax = fmaxf(amax, largest_magnitude(fragment.at[line]) * fabsf(factor));
      factor *= *args.out_scale;
    }
    store_line(target, sums, line, factor, width);
    return amax;
  }

  static TE_INLINE void run(const Args& args) {
    const Scores<Bias>& scores = args.scores;
    const Share share = scores.template find_share<kOwn>(kOwnsKeys);
    const Tokens tokens = kOwnsKeys ? share.keys : share.queries;
    const int first = share.first + team_token(), group = scores.queries.heads / scores.keys.heads;
    const auto scored = either<kOwnsKeys>(args.k, args.q);
    const auto valued = either<kOwnsKeys>(args.v, args.upstream);
    Own own = {};
    Copies copies;
    Tiles& own_tiles = shared().tiles[kInWarpgroups ? kBuffers : 0];
    take(copies, share, scored, own_tiles.scored, own.scored, scores.d);
    take(copies, share, valued, own_tiles.valued, own.valued, scores.d_v);
    TE_UNROLL
    for (int line = 0; line < Lay::kLines && !kOwnsKeys; ++line)
      own.statistics[line] = load_statistic(args, share, share.head, first + Lay::line(line));
    for (int member = 0; member < (kOwnsKeys ? group : 1); ++member) {
      walk(args, share, kOwnsKeys ? share.head * group + member : share.head, share.head / group, copies, own);
    }
    // A block that met no tile still has its own on their way.
    copies.commit();
    copies.wait<0>();

    const float factor = kFp8 ? unit(kOwnsKeys ? args.q_scale_inv : args.k_scale_inv) / args.ds_scale : scores.scale;
    const float dv_factor = kFp8 ? unit(args.do_scale_inv) / args.p_scale : 1.0f / (1.0f - scores.dropout);
    float amax = 0.0f;
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      if (first + Lay::line(line) >= share.end) continue;
      const i64 token = tokens.first + first + Lay::line(line);
      amax = fmaxf(amax,
                   write(args, args.gradient.at(share.batch, token, share.head), own.gradient, line, factor, scores.d));
      if constexpr (kOwnsKeys)
        amax =
            fmaxf(amax, write(args, args.dv.at(share.batch, token, share.head), own.dv, line, dv_factor, scores.d_v));
    }
    if constexpr (sizeof(Out) == 1) update_amax<kThreads>(args.amax, amax);
  }
};
