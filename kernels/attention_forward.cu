// Attention forward, with an online softmax. A block takes 64 queries of one head, and walks the keys in tiles.
#include "common/approximate.h"
#include "common/attention.h"
#include "common/attention_tiles.h"

// kWidth and kValueWidth are at least the widths of k and v. kSimple promises no mask tensor, bias, soft cap or
// dropout.
template <class T, class O, class Bias, int kWidth, int kValueWidth, bool kSimple>
struct AttentionForward {
  using Staged = Either<sizeof(T) == 2 || kHasFp8Fragments<T>, T, bf16>;

  static constexpr int kThreads = kTeams * Lay::kLanes, kQueries = kTeams * kFragment;
  // `wgmma` takes 64 keys and 64 channels at a time, and the widest heads would not fit its registers.
  static constexpr bool kInWarpgroups = kHasWarpgroupStep<T> && kValueWidth >= 64 && kValueWidth <= 128;
  static constexpr int kKeys = !kInWarpgroups && kWidth + kValueWidth > 256 ? 32 : 64,
                       kKeyFragments = kKeys / kFragment;

  template <int kChannels>
  using Tile = Either<kInWarpgroups, WarpgroupTile<T, kKeys, kChannels>, VectorTile<Staged, kKeys, kChannels>>;
  struct Tiles {
    Tile<kWidth> k;
    Tile<kValueWidth> v;
  };
  // A warpgroup's queries follow the tiles. Other teams hold theirs in registers.
  using QueryTile = SwizzledTile<T, kQueries, kWidth>;
  static constexpr int kSharedBytes = sizeof(Tiles) + (kInWarpgroups ? sizeof(T[kQueries][kWidth]) : 0);
  // While one block is at its softmax, others keep the matrix cores busy. Four fit only with few registers each.
  static constexpr int kResidentBlocks = !kInWarpgroups ? 0 : kSimple && kWidth <= 128 ? 4 : 3;
  static constexpr Geometry geometry{kThreads, kQueries, 1, kSharedBytes, kResidentBlocks};

  struct Args {
    Scores<Bias> scores;
    Heads<const T> q, k, v;
    Heads<O> o;
    // Null for inference.
    Heads<float> lse;
    // Each query's largest score, or null.
    Heads<float> largest;
    // Of FP8 tensors, and otherwise null.
    const float *q_scale_inv, *k_scale_inv, *v_scale_inv, *o_scale;
    float* amax;
    float p_scale;
  };

  // Of each of this lane's queries: the largest score so far, and this lane's part of the sum of the weights.
  struct Running {
    float top[Lay::kLines], total[Lay::kLines];
    // Scores and `top` count in this unit, which saves scaling each product.
    float unit;
    // `top` follows the scores only once a weight would pass 2^slack, which saves most of the rescaling.
    float slack;
    FragmentSums o[kValueWidth / kFragment];
  };

  // Turns the products with the keys from `start` on into scores. A hidden key gets minus infinity.
  static TE_INLINE void score(const Scores<Bias>& scores, const Share& share, int start, float factor,
                              FragmentSums (&s)[kKeyFragments]) {
    const int first = share.first + team_token();
    const auto key = [&](int f, int item) { return start + f * kFragment + Lay::place(item); };
    if (!kSimple && scores.softcap > 0.0f) {
      const float per_cap = factor / scores.softcap;
      for_each_item<kKeyFragments>(
          [&](int f, int line, int item) { s[f].at[line][item] = tanhf(s[f].at[line][item] * per_cap); });
      factor = scores.softcap;
    }
    if (scores.are_plain(share, {first, first + kFragment}, {start, start + kKeys})) {
      for_each_item<kKeyFragments>([&](int f, int line, int item) { s[f].at[line][item] *= factor; });
    } else if (!kSimple && scores.has_addends()) {
      for_each_item<kKeyFragments>([&](int f, int line, int item) {
        const float addend = scores.addend(share, share.head, first + Lay::line(line), key(f, item));
        s[f].at[line][item] = addend == minus_infinity() ? addend : s[f].at[line][item] * factor + addend;
      });
    } else {
      Span seen[Lay::kLines];
      TE_UNROLL
      for (int line = 0; line < Lay::kLines; ++line)
        seen[line] = scores.keys_of(share, {first + Lay::line(line), first + Lay::line(line) + 1});
      for_each_item<kKeyFragments>([&](int f, int line, int item) {
        const bool visible = (key(f, item) >= seen[line].first) & (key(f, item) < seen[line].end);
        s[f].at[line][item] = visible ? s[f].at[line][item] * factor : minus_infinity();
      });
    }
  }

  // Turns scores into weights under the new maximum, and rescales what was summed under the old one.
  static TE_INLINE void weigh(FragmentSums (&s)[kKeyFragments], Running& running) {
    const float per_unit = running.unit * kLog2E;
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      float top = running.top[line];
      TE_UNROLL
      for (int i = 0; i < kKeyFragments * Lay::kItems; ++i)
        top = fmaxf(top, s[i / Lay::kItems].at[line][i % Lay::kItems]);
      top = Lay::along_line<Max>(top);
      if ((top - running.top[line]) * per_unit > running.slack) {
        const float fade = quick_exp2((running.top[line] - top) * per_unit);
        running.top[line] = top;
        running.total[line] *= fade;
        TE_UNROLL
        for (int i = 0; i < kValueWidth / kFragment * Lay::kItems; ++i)
          running.o[i / Lay::kItems].at[line][i % Lay::kItems] *= fade;
      }
      const float base = shift_for(running.top[line]);
      TE_UNROLL
      for (int i = 0; i < kKeyFragments * Lay::kItems; ++i) {
        float& weight = s[i / Lay::kItems].at[line][i % Lay::kItems];
        weight = quick_exp2((weight - base) * per_unit);
        running.total[line] += weight;
      }
    }
  }

  static TE_INLINE void drop(const Scores<Bias>& scores, const Share& share, int start,
                             FragmentSums (&s)[kKeyFragments]) {
    for_each_item<kKeyFragments>([&](int f, int line, int item) {
      const int query = share.first + team_token() + Lay::line(line), key = start + f * kFragment + Lay::place(item);
      if (scores.in_band(share, query, key) && !*scores.entry(scores.keep, share, share.head, query, key))
        s[f].at[line][item] = 0.0f;
    });
  }

  // Each of k and v is copied while the other is multiplied and the weights are made.
  static TE_INLINE void attend(const Args& args, const Share& share, Running& running) {
    const Scores<Bias>& scores = args.scores;
    Tiles& tiles = *reinterpret_cast<Tiles*>(dynamic_shared());
    const int kv_head = share.head / (scores.queries.heads / scores.keys.heads), first = share.first + team_token();
    const bool only_products = kSimple || (!scores.has_addends() && scores.softcap == 0.0f);
    float factor = scores.scale * or_one(args.q_scale_inv) * or_one(args.k_scale_inv);
    // A unit above 1 could hide a score that overflows.
    if (factor > 0.0f && factor < 1.0f && only_products) {
      running.unit = factor;
      factor = 1.0f;
    }
    const Span all = scores.keys_of(share, {share.first, share.first + kQueries});
    const Span own = scores.keys_of(share, {first, first + kFragment});
    if (all.first >= all.end) return;

    Copies copies;
    QueryTile* q_tile = reinterpret_cast<QueryTile*>(&tiles + 1);
    Fragment<Staged> q[kWidth / kFragment];
    if constexpr (kInWarpgroups) {
      q_tile->template fill<kThreads>(copies, args.q.at(share.batch, share.queries.first + share.first, share.head),
                                      args.q.token_stride, share.queries.count - share.first, scores.d);
    } else {
      load_own(q, args.q.at(share.batch, share.queries.first + first, share.head), args.q.token_stride,
               share.queries.count - first, scores.d);
    }
    typename Tile<kWidth>::template Feed<kThreads, T> k(args.k.at(share.batch, share.keys.first + all.first, kv_head),
                                                        args.k.token_stride);
    typename Tile<kValueWidth>::template Feed<kThreads, T> v(
        args.v.at(share.batch, share.keys.first + all.first, kv_head), args.v.token_stride);
    const int d = scores.d, d_v = scores.d_v;
    // The keys whose products are this team's scores as they stand.
    const Span plain =
        factor == 1.0f && only_products ? scores.keys_of_every(share, {first, first + kFragment}) : Span{0, 0};
    k.fill(copies, tiles.k, all.end - all.first, d);
    copies.commit();

    for (int start = all.first; start < all.end; start += kKeys) {
      // Only a team that multiplies alone may skip a tile.
      const bool sees_any = kInWarpgroups || Lay::kLanes < kWarp || (start < own.end && start + kKeys > own.first);
      const int left = all.end - start;
      copies.wait<0>();
      // k is full, and everyone has left v.
      __syncthreads();
      v.fill(copies, tiles.v, left, d_v);
      copies.commit();
      FragmentSums s[kKeyFragments] = {};
      if constexpr (kInWarpgroups) {
        tiles.k.add_products(s, *q_tile);
      } else if (sees_any) {
        tiles.k.add_products(s, q);
      }

      // Everyone has left k.
      __syncthreads();
      k.go_down();
      v.go_down();
      if (left > kKeys) k.fill(copies, tiles.k, left - kKeys, d);
      copies.commit();
      if (sees_any) {
        if (start < plain.first || start + kKeys > plain.end) score(scores, share, start, factor, s);
        weigh(s, running);
        if (!kSimple && scores.keep.data) drop(scores, share, start, s);
        if constexpr (sizeof(T) == 1) {
          for_each_item<kKeyFragments>([&](int f, int line, int item) { s[f].at[line][item] *= args.p_scale; });
        }
      }

      copies.wait<1>();
      // v is full.
      __syncthreads();
      if (sees_any) tiles.v.add_weighted(running.o, s);
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Scores<Bias>& scores = args.scores;
    const Share share = scores.template find_share<kQueries>(false);
    Running running = {};
    running.unit = 1.0f;
    running.slack = sizeof(T) == 1 || args.largest.data ? 0.0f : 4.0f;
    TE_UNROLL
    for (float& top : running.top) top = minus_infinity();
    attend(args, share, running);

    const float common_unit =
        or_one(args.v_scale_inv) / ((sizeof(T) == 1 ? args.p_scale : 1.0f) * (1.0f - scores.dropout));
    float amax = 0.0f;
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      const float largest = running.top[line] * running.unit;
      float total = Lay::along_line<Add>(running.total[line]), top = largest, unit = common_unit;
      if (scores.has_sink) {
        const float sink = scores.sink(share.head), larger = fmaxf(top, sink), fade = expf(top - shift_for(larger));
        total = total * fade + expf(sink - shift_for(larger));
        unit *= fade;
        top = larger;
      }
      const float factor = total == 0.0f ? 0.0f : unit / total;
      const int query = share.first + team_token() + Lay::line(line);
      if (query >= share.end) continue;
      const i64 token = share.queries.first + query;
      TE_UNROLL
      for (int i = 0; i < kValueWidth / kFragment * Lay::kItems; ++i) {
        float& o = running.o[i / Lay::kItems].at[line][i % Lay::kItems];
        o *= factor;
        amax = fmaxf(amax, fabsf(o));
      }
      store_line(args.o.at(share.batch, token, share.head), running.o, line, or_one(args.o_scale), scores.d_v);
      if (Lay::place(0) != 0) continue;
      if (args.lse.data) *args.lse.at(share.batch, token, share.head) = top + logf(total);
      if (args.largest.data) *args.largest.at(share.batch, token, share.head) = largest;
    }
    if constexpr (sizeof(O) == 1) update_amax<kThreads>(args.amax, amax);
  }
};
