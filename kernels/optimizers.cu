// One step of Adam or SGD, for a list of tensors.
#include "common/batch.h"

// With `master`, that is what counts, and `rounded` only gets a copy.
template <class P>
struct Parameters {
  P* rounded;
  f32* master;

  TE_INLINE void read(float (&values)[kRun], i64 at, i64 count) const {
    if (master) return load(values, master + at, count);
    load(values, rounded + at, count);
  }

  TE_INLINE void write(const float (&values)[kRun], i64 at, i64 count, float scale = 1.0f) const {
    if (master) store(master + at, values, count);
    float scaled[kRun];
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) scaled[i] = values[i] * scale;
    store(rounded + at, scaled, count);
  }
};

// Weights that are the upper halves of f32 numbers, rounded, beside what that rounding left over.
struct SplitParameters {
  u16 *rounded, *remainders;

  TE_INLINE void read(float (&values)[kRun], i64 at, i64 count) const {
    const Pack<u16, kRun> high = load_pack<kRun>(rounded + at, count), low = load_pack<kRun>(remainders + at, count);
    TE_UNROLL
    for (int i = 0; i < kRun; ++i)
      values[i] = __uint_as_float((u32{high.item[i]} << 16) + static_cast<short>(low.item[i]));
  }

  TE_INLINE void write(const float (&values)[kRun], i64 at, i64 count) const {
    Pack<u16, kRun> high, low;
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      // Rounding a NaN up could carry into the sign.
      const u32 bits = values[i] == values[i] ? __float_as_uint(values[i]) : 0x7fc00000u;
      high.item[i] = (bits + 0x8000) >> 16;
      low.item[i] = bits;
    }
    store_pack(rounded + at, high, count);
    store_pack(remainders + at, low, count);
  }
};

template <class Weights, class G, class M>
struct Adam {
  static constexpr Geometry geometry = Batch::geometry;
  static constexpr bool kFp8 = sizeof(*Weights{}.rounded) == 1;

  struct Rates {
    // `rest` is `1 - beta`, and `correction` is `1 / (1 - beta^step)`.
    float beta, rest, correction;

    TE_INLINE void correct_for(int step) {
      double power = 1.0;
      for (double square = beta; step > 0; step /= 2, square *= square) power *= step % 2 ? square : 1.0;
      correction = 1.0 / (1.0 - power);
    }
  };

  struct Args {
    Batch batch;
    Weights p;
    G* g;
    M *m, *v;
    // Of FP8 weights, for each tensor of the batch.
    const float* scale;
    float *amax, *scale_inv;
    // Null unless the step is capturable. They then take the place of the numbers below. `step` is null without bias
    // correction.
    const float *device_lr, *inv_scale;
    const int *step, *noop;
    Rates first, second;
    float lr, eps, weight_decay;
    int decoupled;
  };

  static TE_INLINE void run(const Args& args) {
    if (args.noop && *args.noop == 1) return;
    Rates first = args.first, second = args.second;
    if (args.step) first.correct_for(*args.step), second.correct_for(*args.step);
    const float lr = args.device_lr ? *args.device_lr : args.lr,
                scale = kFp8 ? args.scale[args.batch.own_tensor()] : 1.0f;
    float amax = 0.0f;
    args.batch.for_each_run([&](i64 at, i64 count) {
      float p[kRun], g[kRun], m[kRun], v[kRun];
      load(g, args.g + at, count);
      load(m, args.m + at, count);
      load(v, args.v + at, count);
      args.p.read(p, at, count);
      if (args.inv_scale) {
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) g[i] *= *args.inv_scale;
        store(args.g + at, g, count);
      }
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const float decay = args.weight_decay == 0.0f ? 0.0f : args.weight_decay * p[i];
        if (!args.decoupled) g[i] += decay;
        m[i] = first.beta * m[i] + first.rest * g[i];
        v[i] = second.beta * v[i] + second.rest * g[i] * g[i];
        const float update = m[i] * first.correction / (sqrtf(v[i] * second.correction) + args.eps);
        p[i] -= lr * (args.decoupled ? update + decay : update);
        if (kFp8 && i < count) amax = fmaxf(amax, fabsf(p[i]));
      }
      if constexpr (kFp8) {
        args.p.write(p, at, count, scale);
      } else {
        args.p.write(p, at, count);
      }
      store(args.m + at, m, count);
      store(args.v + at, v, count);
    });
    if constexpr (kFp8) {
      update_amax<kRowThreads>(args.amax + args.batch.own_tensor(), amax);
      const int tensor = args.batch.own_tensor();
      if (blockIdx.x == args.batch.first[tensor].block && threadIdx.x == 0) args.scale_inv[tensor] = 1.0f / scale;
    }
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
