// The top-k router and its dense scores, forward and backward. A warp takes one token.
#include "common/exponentials.h"

constexpr int kRouterThreads = 128;
constexpr int kRouterTokens = kRouterThreads / kWarp;

TE_INLINE int router_lane() { return threadIdx.x % kWarp; }
TE_INLINE i64 router_token() { return static_cast<i64>(blockIdx.x) * kRouterTokens + threadIdx.x / kWarp; }

enum class Score : int { kSigmoid, kSoftmax, kRootSoftplus };

TE_INLINE float exact_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
TE_INLINE float root_softplus(float x) { return sqrtf(x > 20.0f ? x : log1pf(expf(x))); }

template <class In>
struct Routing {
  Matrix<const In> logits;
  i64 tokens;
  int experts, top_k;
  Score score;
  // The softmax is over all experts.
  int over_all;
  // Every expert gets a weight, chosen or not.
  int dense;
  float scale;

  TE_INLINE bool is_elementwise() const { return score != Score::kSoftmax; }
  TE_INLINE bool divides() const { return is_elementwise() && (dense || top_k > 1); }

  // The sum of `term(expert)` over the experts for which `counts(expert)` holds.
  template <class P, class F>
  TE_INLINE float sum(P counts, F term) const {
    float sum = 0.0f;
    for (int expert = router_lane(); expert < experts; expert += kWarp) sum += counts(expert) ? term(expert) : 0.0f;
    return warp_reduce<Add>(sum);
  }

  // A function from an expert to its own score, or to its softmax among those for which `chosen(expert)` holds.
  template <class P>
  TE_INLINE auto scores(i64 token, P chosen) const {
    const In* row = logits.at(token, 0);
    float shift = 0.0f, total = 1.0f;
    if (!is_elementwise()) {
      const auto member = [&](int expert) { return over_all || chosen(expert); };
      float top = minus_infinity();
      for (int expert = router_lane(); expert < experts; expert += kWarp) {
        if (member(expert)) top = fmaxf(top, row[expert].to_float());
      }
      shift = shift_for(warp_reduce<Max>(top));
      total = sum(member, [&](int expert) { return expf(row[expert].to_float() - shift); });
    }
    const Score kind = score;
    return [=](int expert) {
      const float logit = row[expert].to_float();
      return kind == Score::kSigmoid        ? exact_sigmoid(logit)
             : kind == Score::kRootSoftplus ? root_softplus(logit)
                                            : expf(logit - shift) / total;
    };
  }

  // What the scores of the `weighted` experts are divided by.
  template <class P, class F>
  TE_INLINE float denominator(P weighted, F score) const {
    return divides() ? sum(weighted, score) + 1e-20f : 1.0f;
  }
};

// A place in the order of falling keys, and of rising indices among equal keys. A NaN key has no place in it.
struct Place {
  float key;
  int index;

  static TE_INLINE Place before_all() { return {-minus_infinity(), -1}; }
  TE_INLINE bool precedes(Place other) const { return key > other.key || (key == other.key && index < other.index); }
  TE_INLINE bool takes_in(Place other) const { return other.precedes({key, index + 1}); }

  // The next place among `keys[first]`, `keys[first + step]` and so on.
  TE_INLINE Place next(const float* keys, int first, int end, int step) const {
    Place best = {minus_infinity(), end};
    for (int i = first; i < end; i += step) {
      const Place candidate = {keys[i], i};
      if (precedes(candidate) && candidate.precedes(best)) best = candidate;
    }
    return best;
  }

  // The last of the best `count` keys, which the warp searches together.
  static TE_INLINE Place cut(const float* keys, int length, int count) {
    Place last = before_all();
    for (int found = 0; found < count; ++found) {
      const Place mine = last.next(keys, router_lane(), length, kWarp);
      last.key = warp_reduce<Max>(mine.key);
      last.index = -warp_reduce<Max>(-static_cast<float>(mine.key == last.key ? mine.index : length));
    }
    return last;
  }
};

// A NaN ranks last, but must keep a place so that a row of them still gets distinct experts.
TE_INLINE float as_key(float rank) { return fmaxf(rank, minus_infinity()); }

template <class In, class Out>
struct RouterForward {
  // What fits into static shared memory. The launch plan declines more.
  static constexpr int kMostExperts = 2304, kMostGroups = 256;
  static constexpr Geometry geometry{kRouterThreads, kRouterTokens, kMostExperts};

  struct Args {
    Routing<In> routing;
    const float* expert_bias;
    Matrix<Out> weights;
    // One of the two is null.
    Matrix<u8> routing_map;
    Matrix<int> indices;
    int groups, top_groups;
  };

  // Takes the experts of all but the best groups out of the order.
  static TE_INLINE void limit_groups(const Args& args, float* keys) {
    __shared__ float all_scores[kRouterTokens][kMostGroups];
    float* scores = all_scores[threadIdx.x / kWarp];
    const int size = args.routing.experts / args.groups;
    __syncthreads();
    for (int group = router_lane(); group < args.groups; group += kWarp) {
      Place place = Place::before_all();
      float sum = 0.0f;
      for (int found = 0; found < args.routing.top_k / args.top_groups; ++found) {
        place = place.next(keys, group * size, (group + 1) * size, 1);
        sum += place.key;
      }
      scores[group] = as_key(sum);
    }
    __syncthreads();
    const Place cut = Place::cut(scores, args.groups, args.top_groups);
    for (int expert = router_lane(); expert < args.routing.experts; expert += kWarp) {
      if (!cut.takes_in({scores[expert / size], expert / size})) keys[expert] = __uint_as_float(0x7fc00000u);
    }
  }

  static TE_INLINE void run(const Args& args) {
    __shared__ float all_keys[kRouterTokens][kMostExperts];
    const Routing<In>& routing = args.routing;
    if (routing.tokens == 0) return;
    // A spare warp follows the last token as far as the barriers.
    const i64 token = router_token() < routing.tokens ? router_token() : routing.tokens - 1;
    float* keys = all_keys[threadIdx.x / kWarp];

    const auto of_all = routing.scores(token, [](int) { return true; });
    for (int expert = router_lane(); expert < routing.experts; expert += kWarp) {
      const float rank =
          routing.is_elementwise() || routing.over_all ? of_all(expert) : routing.logits.at(token, expert)->to_float();
      keys[expert] = as_key(args.expert_bias ? rank + args.expert_bias[expert] : rank);
    }
    if (args.top_groups < args.groups) limit_groups(args, keys);
    // The slot of an index depends on the keys of other lanes.
    if (args.indices.data) __syncthreads();
    if (token != router_token()) return;

    const Place cut = Place::cut(keys, routing.experts, routing.top_k);
    const auto chosen = [&](int expert) { return cut.takes_in({keys[expert], expert}); };
    const auto weighted = [&](int expert) { return routing.dense || chosen(expert); };
    const auto score = routing.scores(token, chosen);
    const float total = routing.denominator(weighted, score);
    for (int expert = router_lane(); expert < routing.experts; expert += kWarp) {
      *args.weights.at(token, expert) = Out::from(weighted(expert) ? score(expert) / total * routing.scale : 0.0f);
      if (args.routing_map.data) {
        *args.routing_map.at(token, expert) = chosen(expert);
      } else if (chosen(expert)) {
        int slot = 0;
        for (int other = 0; other < routing.experts; ++other)
          slot += Place{keys[other], other}.precedes({keys[expert], expert});
        *args.indices.at(token, slot) = expert;
      }
    }
  }
};

// It computes the scores again, which reads less than the saved ones would.
template <class In, class Dy>
struct RouterBackward {
  static constexpr Geometry geometry{kRouterThreads, kRouterTokens};

  struct Args {
    Routing<In> routing;
    Matrix<const u8> routing_map;
    Matrix<const int> indices;
    Matrix<const Dy> dweights;
    Matrix<In> dlogits;
  };

  static TE_INLINE void run(const Args& args) {
    const Routing<In>& routing = args.routing;
    const i64 token = router_token();
    if (token >= routing.tokens) return;
    const auto weighted = [&](int expert) {
      if (!args.indices.data) return routing.dense || *args.routing_map.at(token, expert);
      bool is_listed = false;
      for (int slot = 0; slot < routing.top_k; ++slot) is_listed |= *args.indices.at(token, slot) == expert;
      return is_listed;
    };
    const auto upstream = [&](int expert) { return args.dweights.at(token, expert)->to_float() * routing.scale; };
    const auto score = routing.scores(token, weighted);
    const float total = routing.denominator(weighted, score);
    const float along = routing.sum(weighted, [&](int expert) { return upstream(expert) * score(expert); }) / total;

    for (int expert = router_lane(); expert < routing.experts; expert += kWarp) {
      const float own = score(expert), dy = weighted(expert) ? upstream(expert) : 0.0f;
      const float by_score = routing.divides() ? (dy - along) / total : dy;
      float gradient = routing.is_elementwise() ? by_score * own * (1.0f - own) : own * (dy - along);
      if (routing.score == Score::kRootSoftplus) {
        gradient = by_score * (exact_sigmoid(routing.logits.at(token, expert)->to_float()) / (2.0f * own + 1e-20f));
      }
      *args.dlogits.at(token, expert) = In::from(routing.over_all || weighted(expert) ? gradient : 0.0f);
    }
  }
};
