// Rotary position embedding, forward and backward. A block takes one token, whose heads share their angles.
#include "common/runs.h"

// Which row of the table each token takes.
struct Positions {
  // Null unless the sequences lie back to back. It sums their lengths over all ranks.
  const int *prefix_sums, *starts;
  i64 seq, batch;
  int batch_first, ranks, rank;

  TE_INLINE i64 of(u32 token) const {
    u32 sequence, step, length = seq;
    if (prefix_sums) {
      sequence = 0;
      for (u32 end = batch; sequence + 1 < end;) {
        const u32 middle = (sequence + end) / 2;
        (static_cast<u32>(prefix_sums[middle] / ranks) <= token ? sequence : end) = middle;
      }
      step = token - prefix_sums[sequence] / ranks;
      length = (prefix_sums[sequence + 1] - prefix_sums[sequence]) / ranks;
    } else {
      const u32 inner = batch_first ? seq : batch;
      step = batch_first ? token % inner : token / inner;
      sequence = batch_first ? token / inner : token % inner;
    }
    // A rank has the chunk of its own number, and that of the same number from the end.
    const i64 chunk = length / 2, skipped = step < chunk ? rank : 2 * ranks - 2 - rank;
    return step + skipped * chunk + (starts ? starts[sequence] : 0);
  }
};

// The heads of all tokens. With kPacked, several lie side by side in each row of a matrix.
template <class T, bool kPacked>
struct HeadRows {
  Matrix<T> matrix;
  i64 in_row, dim;

  TE_INLINE T* at(i64 head, i64 channel) const {
    return kPacked ? matrix.at(head / in_row, head % in_row * dim + channel) : matrix.at(head, channel);
  }
};

template <class T, bool kPacked>
struct Rope {
  static constexpr int kThreads = 128;
  static constexpr Geometry geometry{kThreads};
  // The pairs of channels whose factors are in shared memory at once.
  static constexpr int kPairs = kThreads;
  // The heads whose loads a thread has under way together.
  static constexpr int kDepth = 2;

  struct Args {
    HeadRows<const T, kPacked> x;
    HeadRows<T, kPacked> y;
    Matrix<const float> freqs;
    Positions positions;
    i64 tokens, heads, rotary;
    int interleaved, backward;
  };

  // Member m of a pair becomes `own[m]` times itself, plus `across[m]` times the other member.
  struct Factors {
    Pack<float, kRun> own[2][kPairs / kRun], across[2][kPairs / kRun];
  };

  // The two runs of a head that hold a thread's kRun pairs: where they start, and how much of each exists.
  struct Channels {
    i64 first[2];
    int count[2];

    TE_INLINE Channels(const Args& args, i64 pair, int pairs)
        : first{args.interleaved ? 2 * pair : pair, args.interleaved ? 2 * pair + kRun : pair + args.rotary / 2},
          count{args.interleaved ? 2 * pairs : pairs, args.interleaved ? 2 * pairs - kRun : pairs} {}
  };

  static TE_INLINE void run(const Args& args) {
    if (blockIdx.x >= args.tokens) return;
    const i64 half = args.rotary / 2, first_row = blockIdx.x * args.heads;
    for (i64 first = 0; first < half; first += kPairs)
      rotate_pairs(args, first, half - first < kPairs ? half - first : kPairs);
    const i64 runs = ceil_div(args.x.dim - args.rotary, kRun);
    for (i64 i = threadIdx.x; i < args.heads * runs; i += kThreads) {
      const i64 row = first_row + i / runs, at = args.rotary + i % runs * kRun, count = args.x.dim - at;
      store_run(args.y.at(row, at), load_run(args.x.at(row, at), count), count);
    }
  }

  static TE_INLINE void rotate_pairs(const Args& args, i64 first, int pairs) {
    __shared__ Factors factors;
    const u32 across = (pairs + kRun - 1) / kRun, down = kThreads / across, run = threadIdx.x % across;
    const Channels channels(args, first + run * kRun, pairs - run * kRun);
    const i64 first_row = blockIdx.x * args.heads,
              first_head = threadIdx.x < across * down ? threadIdx.x / across : args.heads;
    Run<T> fetched[kDepth][2];
    const auto fetch = [&](i64 head) {
      TE_UNROLL
      for (int k = 0; k < 2 * kDepth; ++k) {
        const i64 own = head + k / 2 * down;
        if (own < args.heads)
          fetched[k / 2][k % 2] =
              load_run(args.x.at(first_row + own, channels.first[k % 2]), i64{channels.count[k % 2]});
      }
    };
    // Memory is busy with the first heads while the sines are worked out.
    fetch(first_head);

    const float* angles = args.freqs.at(args.positions.of(blockIdx.x), 0);
    for (int slot = threadIdx.x; slot < 2 * pairs; slot += kThreads) {
      const int pair = slot / 2, member = slot % 2;
      const float angle = angles[args.interleaved ? 2 * first + slot : member * (args.rotary / 2) + first + pair];
      factors.own[member][pair / kRun].item[pair % kRun] = cosf(angle);
      // Backward is the transpose, in which the two members swap their sines.
      factors.across[member ^ args.backward][pair / kRun].item[pair % kRun] = (2 * member - 1) * sinf(angle);
    }
    __syncthreads();
    for (i64 head = first_head; head < args.heads; head += kDepth * down) {
      if (head != first_head) fetch(head);
      TE_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        if (head + k * down < args.heads) rotate(args, factors, run, channels, fetched[k], first_row + head + k * down);
      }
    }
    // The next pairs' factors go to the same place.
    if (first + kPairs < args.rotary / 2) __syncthreads();
  }

  static TE_INLINE void rotate(const Args& args, const Factors& factors, int run, const Channels& channels,
                               const Run<T> (&fetched)[2], i64 row) {
    const Pack<float, kRun> own[] = {factors.own[0][run], factors.own[1][run]};
    const Pack<float, kRun> across[] = {factors.across[0][run], factors.across[1][run]};
    const auto turn = [&](int i, float& a, float& b) {
      const float turned = a * own[0].item[i] + b * across[0].item[i];
      b = b * own[1].item[i] + a * across[1].item[i];
      a = turned;
    };
    float values[2][kRun];
    fetched[0].widen(values[0]);
    fetched[1].widen(values[1]);
    if (args.interleaved) {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i)
        turn(i, values[2 * i / kRun][2 * i % kRun], values[2 * i / kRun][2 * i % kRun + 1]);
    } else {
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) turn(i, values[0][i], values[1][i]);
    }
    TE_UNROLL
    for (int part = 0; part < 2; ++part)
      store_run(args.y.at(row, channels.first[part]), Run<T>::from(values[part]), i64{channels.count[part]});
  }
};
