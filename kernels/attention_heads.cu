// What attention gives for each head as a whole. A block takes one head.
#include "common/attention.h"

constexpr int kHeadThreads = 256;

template <class Out, class Bias>
struct LargestScores {
  static constexpr Geometry geometry{kHeadThreads};

  struct Args {
    Scores<Bias> scores;
    Heads<const float> of_queries;
    Out* of_heads;
  };

  static TE_INLINE void run(const Args& args) {
    float top = minus_infinity();
    args.scores.template for_each_query<kHeadThreads>(
        [&](i64 batch, i64 token) { top = fmaxf(top, *args.of_queries.at(batch, token, blockIdx.x)); });
    top = group_reduce<Max, kHeadThreads>(top);
    if (threadIdx.x == 0) args.of_heads[blockIdx.x] = Out::from(top);
  }
};

template <class Bias>
struct SinkGradients {
  static constexpr Geometry geometry{kHeadThreads};

  struct Args {
    Scores<Bias> scores;
    Heads<const float> lse, delta;
    float* dsinks;
  };

  static TE_INLINE void run(const Args& args) {
    const int head = blockIdx.x;
    float sum = 0.0f;
    args.scores.template for_each_query<kHeadThreads>([&](i64 batch, i64 token) {
      const float lse = *args.lse.at(batch, token, head);
      sum -= expf(args.scores.sink(head) - lse) * *args.delta.at(batch, token, head);
    });
    sum = group_reduce<Add, kHeadThreads>(sum);
    if (threadIdx.x == 0) args.dsinks[head] = sum;
  }
};
