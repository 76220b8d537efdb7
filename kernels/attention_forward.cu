// Attention forward, with an online softmax. A block takes 64 queries of one head, and walks the keys in tiles.
#include "common/attention.h"
#include "common/random.h"

// kWidth and kValueWidth are at least the widths of k and v.
template <class T, class O, class Bias, int kWidth, int kValueWidth>
struct AttentionForward {
  static TE_INLINE auto staged_type() {
    if constexpr (sizeof(T) == 2 || kHasFp8Fragments<T>) {
      return T{};
    } else {
      return bf16{};
    }
  }
  using Staged = decltype(staged_type());

  static constexpr int kThreads = kTeams * Lay::kLanes, kQueries = kTeams * kFragment;
  static constexpr int kKeys = kWidth + kValueWidth > 256 ? 32 : 64, kKeyFragments = kKeys / kFragment;
  struct Tiles {
    VectorTile<Staged, kKeys, kWidth> k;
    VectorTile<Staged, kKeys, kValueWidth> v;
  };
  static constexpr Geometry geometry{kThreads, kQueries, 1, sizeof(Tiles)};

  struct Args {
    Scores<Bias> scores;
    Heads<const T> q, k, v;
    Heads<O> o;
    // Null for inference.
    Heads<float> lse;
    // Of FP8 tensors, and otherwise null.
    const float *q_scale_inv, *k_scale_inv, *v_scale_inv, *o_scale;
    float* amax;
    float p_scale;
  };

  // Of each of this lane's queries: the largest score so far, and this lane's part of the sum of the weights.
  struct Running {
    float top[Lay::kLines], total[Lay::kLines];
    FragmentSums o[kValueWidth / kFragment];
  };

  static TE_INLINE float or_one(const float* scale) { return sizeof(T) == 1 && scale ? *scale : 1.0f; }

  // Turns scores into weights under the new maximum, and rescales what was summed under the old one.
  static TE_INLINE void weigh(FragmentSums (&s)[kKeyFragments], Running& running) {
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      float top = running.top[line];
      TE_UNROLL
      for (int i = 0; i < kKeyFragments * Lay::kItems; ++i)
        top = fmaxf(top, s[i / Lay::kItems].at[line][i % Lay::kItems]);
      top = Lay::along_line<Max>(top);
      const float base = shift_for(top);
      const float fade = exp2f((running.top[line] - base) * kLog2E);
      running.top[line] = top;
      running.total[line] *= fade;
      TE_UNROLL
      for (int i = 0; i < kKeyFragments * Lay::kItems; ++i) {
        float& weight = s[i / Lay::kItems].at[line][i % Lay::kItems];
        weight = exp2f((weight - base) * kLog2E);
        running.total[line] += weight;
      }
      TE_UNROLL
      for (int i = 0; i < kValueWidth / kFragment * Lay::kItems; ++i)
        running.o[i / Lay::kItems].at[line][i % Lay::kItems] *= fade;
    }
  }

  static TE_INLINE void attend(const Args& args, const Share& share, Running& running) {
    const Scores<Bias>& scores = args.scores;
    Tiles& tiles = *reinterpret_cast<Tiles*>(dynamic_shared());
    const int kv_head = share.head / (scores.queries.heads / scores.keys.heads), first = share.first + team_token();
    const float factor = scores.scale * or_one(args.q_scale_inv) * or_one(args.k_scale_inv);
    Fragment<Staged> q[kWidth / kFragment];
    load_own(q, args.q.at(share.batch, share.queries.first + first, share.head), args.q.token_stride,
             share.queries.count - first, scores.d);

    const Span all = scores.keys_of(share, {share.first, share.first + kQueries});
    const Span own = scores.keys_of(share, {first, first + kFragment});
    for (int start = all.first; start < all.end; start += kKeys) {
      // Everyone has left the last tiles.
      __syncthreads();
      const i64 token = share.keys.first + start;
      tiles.k.template fill<kThreads>(args.k.at(share.batch, token, kv_head), args.k.token_stride, all.end - start,
                                      scores.d);
      tiles.v.template fill<kThreads>(args.v.at(share.batch, token, kv_head), args.v.token_stride, all.end - start,
                                      scores.d_v);
      __syncthreads();
      if (Lay::kLanes == kWarp && (start >= own.end || start + kKeys <= own.first)) continue;

      FragmentSums s[kKeyFragments] = {};
      tiles.k.add_products(s, q);
      const auto key = [&](int f, int item) { return start + f * kFragment + Lay::place(item); };
      if (scores.are_plain(share, {first, first + kFragment}, {start, start + kKeys})) {
        for_each_item<kKeyFragments>([&](int f, int line, int item) { s[f].at[line][item] *= factor; });
      } else {
        for_each_item<kKeyFragments>([&](int f, int line, int item) {
          const float addend = scores.addend(share, share.head, first + Lay::line(line), key(f, item));
          s[f].at[line][item] = addend == minus_infinity() ? addend : s[f].at[line][item] * factor + addend;
        });
      }
      weigh(s, running);
      if (scores.keep.data) {
        for_each_item<kKeyFragments>([&](int f, int line, int item) {
          const int query = first + Lay::line(line);
          const bool visible = scores.in_band(share, query, key(f, item));
          if (visible && !*scores.entry(scores.keep, share, share.head, query, key(f, item)))
            s[f].at[line][item] = 0.0f;
        });
      }
      if constexpr (sizeof(T) == 1) {
        for_each_item<kKeyFragments>([&](int f, int line, int item) { s[f].at[line][item] *= args.p_scale; });
      }
      tiles.v.add_weighted(running.o, s);
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Scores<Bias>& scores = args.scores;
    const Share share = scores.template find_share<kQueries>(false);
    Running running = {};
    TE_UNROLL
    for (float& top : running.top) top = minus_infinity();
    attend(args, share, running);

    const float unit = or_one(args.v_scale_inv) / ((sizeof(T) == 1 ? args.p_scale : 1.0f) * (1.0f - scores.dropout));
    float amax = 0.0f;
    TE_UNROLL
    for (int line = 0; line < Lay::kLines; ++line) {
      const float total = Lay::along_line<Add>(running.total[line]), factor = total == 0.0f ? 0.0f : unit / total;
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
      if (args.lse.data && Lay::place(0) == 0)
        *args.lse.at(share.batch, token, share.head) = running.top[line] + logf(total);
    }
    if constexpr (sizeof(O) == 1) update_amax<kThreads>(args.amax, amax);
  }
};

// Draws a dropout mask from a seed and an offset. Each entry depends on its own index alone.
template <class Unused = void>
struct DropoutMask {
  static constexpr Geometry geometry{256, 4, 64};

  struct Args {
    Matrix<u8> keep;
    const u64* rng_state;
    i64 rows, cols;
    float dropout;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 row = corner.row + threadIdx.x / geometry.tile_cols, col = corner.col + threadIdx.x % geometry.tile_cols;
    if (row >= args.rows || col >= args.cols) return;
    const u64 bits = random_bits(args.rng_state, row * args.cols + col);
    *args.keep.at(row, col) = static_cast<float>(bits >> 40) * 0x1p-24f >= args.dropout;
  }
};
