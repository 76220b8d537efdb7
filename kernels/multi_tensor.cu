// Ops on lists of tensors. A launch takes a batch of tensors, and a block one chunk of one of them.
#include "common/rows.h"

// It travels in the arguments, so a launch copies nothing to the device.
struct Batch {
  static constexpr int kTensors = 32, kChunk = 4 * kRowThreads * kRun;
  static constexpr Geometry geometry{kRowThreads, kTensors, kChunk};

  // For each tensor its first element and its first block. The next entry is where it ends.
  struct {
    i64 element, block;
  } first[kTensors + 1];

  // Calls `visit(at, count)` for each of this thread's runs.
  template <class F>
  TE_INLINE void for_each_run(F visit) const {
    int tensor = 0;
    while (first[tensor + 1].block <= blockIdx.x) ++tensor;
    const i64 start = first[tensor].element + (blockIdx.x - first[tensor].block) * kChunk;
    const i64 left = first[tensor + 1].element - start;
    RowGroup<true>::for_each_run(left < kChunk ? left : kChunk, [&](i64 at, i64 count) { visit(start + at, count); });
  }
};

TE_INLINE void raise_flag(u32* flag) { atomicMax(flag, 1u); }

template <class In, class Out>
struct Scale {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const In* x;
    Out* y;
    u32* found_inf;
    float scale;
  };

  static TE_INLINE void run(const Args& args) {
    bool finite = true;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float values[kRun];
      load(values, args.x + at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        finite &= is_finite(values[i]);
        values[i] *= args.scale;
      }
      store(args.y + at, values, count);
    });
    if (!finite) raise_flag(args.found_inf);
  }
};

template <class In>
struct ChunkSquares {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const In* x;
    float* sums;
  };

  static TE_INLINE void run(const Args& args) {
    float sum = 0.0f;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float values[kRun];
      load(values, args.x + at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += values[i] * values[i];
    });
    sum = RowGroup<true>::sum(sum);
    if (threadIdx.x == 0) args.sums[blockIdx.x] = sum;
  }
};

// Block i gives the root of the sums that the blocks of tensor i left.
template <class Out = f32>
struct RootsOfSums {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    const float* sums;
    Out* roots;
    u32* found_inf;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 first = args.batch.first[blockIdx.x].block, end = args.batch.first[blockIdx.x + 1].block;
    const float sum = block_sum(args.sums + first, end - first);
    if (threadIdx.x != 0) return;
    args.roots[blockIdx.x] = Out::from(sqrtf(sum));
    if (!is_finite(sum)) raise_flag(args.found_inf);
  }
};

// With `master`, that is what counts, and `rounded` only gets a copy.
template <class P>
struct Parameters {
  P* rounded;
  f32* master;

  TE_INLINE void read(float (&values)[kRun], i64 at, i64 count) const {
    if (master) return load(values, master + at, count);
    load(values, rounded + at, count);
  }

  TE_INLINE void write(const float (&values)[kRun], i64 at, i64 count) const {
    if (master) store(master + at, values, count);
    store(rounded + at, values, count);
  }
};

template <class P, class G, class M>
struct Adam {
  static constexpr Geometry geometry = Batch::geometry;

  struct Rates {
    // `rest` is `1 - beta`, and `correction` is `1 / (1 - beta^step)`.
    float beta, rest, correction;
  };

  struct Args {
    Batch batch;
    Parameters<P> p;
    const G* g;
    M *m, *v;
    Rates first, second;
    float lr, eps, weight_decay;
    int decoupled;
  };

  static TE_INLINE void run(const Args& args) {
    args.batch.for_each_run([&](i64 at, i64 count) {
      float p[kRun], g[kRun], m[kRun], v[kRun];
      load(g, args.g + at, count);
      load(m, args.m + at, count);
      load(v, args.v + at, count);
      args.p.read(p, at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const float decay = args.weight_decay == 0.0f ? 0.0f : args.weight_decay * p[i];
        if (!args.decoupled) g[i] += decay;
        m[i] = args.first.beta * m[i] + args.first.rest * g[i];
        v[i] = args.second.beta * v[i] + args.second.rest * g[i] * g[i];
        const float update = m[i] * args.first.correction / (sqrtf(v[i] * args.second.correction) + args.eps);
        p[i] -= args.lr * (args.decoupled ? update + decay : update);
      }
      args.p.write(p, at, count);
      store(args.m + at, m, count);
      store(args.v + at, v, count);
    });
  }
};

// With no momentum, `m` is null.
template <class P, class G, class M>
struct Sgd {
  static constexpr Geometry geometry = Batch::geometry;

  struct Args {
    Batch batch;
    Parameters<P> p;
    const G* g;
    M* m;
    float lr, momentum, dampening, weight_decay, grad_scale;
    int nesterov, first_step, decoupled;
  };

  static TE_INLINE void run(const Args& args) {
    const bool continues = args.m && !args.first_step;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float p[kRun], g[kRun], m[kRun] = {};
      load(g, args.g + at, count);
      if (continues) load(m, args.m + at, count);
      args.p.read(p, at, count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const float decay = args.weight_decay == 0.0f ? 0.0f : args.weight_decay * p[i];
        const float gradient = g[i] * args.grad_scale + (args.decoupled ? 0.0f : decay);
        m[i] = continues ? args.momentum * m[i] + (1.0f - args.dampening) * gradient : gradient;
        const float step = args.m && args.nesterov ? gradient + args.momentum * m[i] : m[i];
        p[i] -= args.lr * (args.decoupled ? step + decay : step);
      }
      args.p.write(p, at, count);
      if (args.m) store(args.m + at, m, count);
    });
  }
};
