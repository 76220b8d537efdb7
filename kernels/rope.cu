// Rotary position embedding, forward and backward. A block takes one token, whose heads share their angles.
#include "prelude/prelude.h"

template <class T>
struct Rope {
  static constexpr int kThreads = 128;
  static constexpr Geometry geometry{kThreads};
  // The pairs of channels whose factors are in shared memory at once.
  static constexpr int kPairs = kThreads;

  struct Args {
    Matrix<const T> x;
    Matrix<T> y;
    Matrix<const float> freqs;
    const int* start_positions;
    i64 seq, batch, heads, dim, rotary;
    int batch_first, interleaved, backward;
  };

  // Member m of a pair becomes `own[m]` times itself, plus `across[m]` times the other member.
  struct Factors {
    Pack<float, kRun> own[2][kPairs / kRun], across[2][kPairs / kRun];
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ Factors factors;
    const i64 token = blockIdx.x, half = args.rotary / 2;
    if (token >= args.seq * args.batch) return;
    const i64 step = args.batch_first ? token % args.seq : token / args.batch;
    const i64 sequence = args.batch_first ? token / args.seq : token % args.batch;
    const float* angles = args.freqs.at(step + (args.start_positions ? args.start_positions[sequence] : 0), 0);

    for (i64 first = 0; first < half; first += kPairs) {
      const int pairs = half - first < kPairs ? half - first : kPairs;
      for (int slot = threadIdx.x; slot < 2 * pairs; slot += kThreads) {
        const int pair = slot / 2, member = slot % 2;
        const float angle = angles[args.interleaved ? 2 * first + slot : member * half + first + pair];
        factors.own[member][pair / kRun].item[pair % kRun] = cosf(angle);
        // Backward is the transpose, in which the two members swap their sines.
        factors.across[member ^ args.backward][pair / kRun].item[pair % kRun] = (2 * member - 1) * sinf(angle);
      }
      __syncthreads();
      for_each_run(args, pairs,
                   [&](i64 row, int pair, int count) { rotate(args, factors, pair / kRun, row, first + pair, count); });
      // The next pairs' factors go to the same place.
      __syncthreads();
    }
    for_each_run(args, args.dim - args.rotary, [&](i64 row, i64 at, i64 count) {
      store_pack(args.y.at(row, args.rotary + at), load_pack<kRun>(args.x.at(row, args.rotary + at), count), count);
    });
  }

  // Shares the runs that cover `length` items of each head among the threads.
  template <class F>
  static TE_INLINE void for_each_run(const Args& args, i64 length, F visit) {
    const i64 runs = ceil_div(length, kRun);
    const int across = runs < 1 ? 1 : runs < kThreads ? runs : kThreads, down = kThreads / across;
    if (threadIdx.x >= across * down) return;
    for (i64 head = threadIdx.x / across; head < args.heads; head += down) {
      for (i64 at = threadIdx.x % across * kRun; at < length; at += across * kRun) {
        visit(blockIdx.x * args.heads + head, at, length - at);
      }
    }
  }

  static TE_INLINE void rotate(const Args& args, const Factors& factors, int run, i64 row, i64 pair, int count) {
    const Pack<float, kRun> own[] = {factors.own[0][run], factors.own[1][run]};
    const Pack<float, kRun> across[] = {factors.across[0][run], factors.across[1][run]};
    const auto turn = [&](int i, float& a, float& b) {
      const float turned = a * own[0].item[i] + b * across[0].item[i];
      b = b * own[1].item[i] + a * across[1].item[i];
      a = turned;
    };
    if (args.interleaved) {
      float both[2 * kRun];
      load(both, args.x.at(row, 2 * pair), 2 * count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) turn(i, both[2 * i], both[2 * i + 1]);
      store(args.y.at(row, 2 * pair), both, 2 * count);
    } else {
      const i64 partner = pair + args.rotary / 2;
      float a[kRun], b[kRun];
      load(a, args.x.at(row, pair), count);
      load(b, args.x.at(row, partner), count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) turn(i, a[i], b[i]);
      store(args.y.at(row, pair), a, count);
      store(args.y.at(row, partner), b, count);
    }
  }
};
