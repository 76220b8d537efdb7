// The stand-in's fused attention, with the parameters of its release. It takes bf16 in every layout but bhsd, with no
// bias or window, and has no backward pass.
#pragma once

#include "tensors.h"

#if MINOR >= 8
#define SINCE_8(...) __VA_ARGS__,
#else
#define SINCE_8(...)
#endif
#if MINOR >= 9
#define SINCE_9(...) __VA_ARGS__,
#else
#define SINCE_9(...)
#endif
#if MINOR >= 10
#define SINCE_10(...) __VA_ARGS__,
#else
#define SINCE_10(...)
#endif
#if MINOR >= 12
#define SINCE_12(...) __VA_ARGS__,
#else
#define SINCE_12(...)
#endif
#if MINOR >= 15
#define SINCE_15(...) __VA_ARGS__,
#else
#define SINCE_15(...)
#endif

struct Pack {
  Handle tensors[10];
  size_t size;
};

// Where the vectors of q, k, v or o lie. NVTE_QKV_Layout is 5 times the format (sbhd, bshd, thd) plus the packing
// (3hd, h3d, 2hd, h2d, separate).
struct Vectors {
  Buffer data;
  int format, parts;
  bool by_head;

  size_t heads() const { return data.sizes[data.dimensions - 2]; }
  size_t width() const { return data.sizes[data.dimensions - 1]; }

  size_t start(size_t batch, size_t token, size_t head) const {
    const size_t row = format == 0   ? token * data.sizes[1] + batch
                       : format == 1 ? batch * data.sizes[1] + token
                                     : token;
    return (row * heads() * parts + head * (by_head ? parts : 1)) * width();
  }
};

extern "C" {
int nvte_get_fused_attn_backend(bool, Type q_type, Type kv_type, int layout, int bias, int, SINCE_8(int) float dropout,
                                size_t heads, size_t kv_heads, size_t, size_t, size_t d, size_t d_v, int64_t left,
                                int64_t right) {
  CHECK(dropout == 0 && heads % kv_heads == 0 && d > 1 && d_v > 1);
  return q_type == Bf16 && kv_type == Bf16 && layout < 15 && bias == 0 && left == -1 && right <= 0 ? 1 : -1;
}

void nvte_fused_attn_fwd(Handle queries, Handle keys, Handle values, Handle, SINCE_8(Handle) Handle, Handle output,
                         Pack* kept, Handle query_sums, Handle key_sums, Handle query_places, Handle, Handle, Handle,
                         Handle rng_state, size_t sq, size_t, bool, SINCE_9(bool) SINCE_10(bool) float scale, float,
                         int layout, SINCE_15(int, int) int, int mask, SINCE_8(int) int64_t left, int64_t,
                         SINCE_12(bool) Handle workspace, Stream stream) {
  const int format = layout / 5, packing = layout % 5, parts = 3 - packing / 2;
  const bool packed = format == 2;
  const Vectors q{data(queries), format, parts == 3 ? 3 : 1, packing == 1}, o{data(output), format, 1, false};
  const Vectors k{data(keys), format, parts, packing % 2 == 1}, v{data(values), format, parts, packing % 2 == 1};
  const size_t batch = data(query_sums).size() - 1;
  CHECK(left == -1 && data(rng_state).type == Int64 && bool(data(query_places)) == packed);
  if (kept->size == 0) {
    kept->size = 2;
    tensor(kept->tensors[0]).data.describe(F32, packed ? Shape{sq, q.heads(), 1} : Shape{batch, q.heads(), sq, 1});
    tensor(kept->tensors[1]).data.describe(Int64, {2});
    return tensor(workspace).data.describe(Byte, {1});
  }
  CHECK(kept->size == 2 && data(workspace));
  launch(stream, [=, q_sums = data(query_sums), k_sums = data(key_sums), lse = data(kept->tensors[0])] {
    for (size_t task = 0; task < batch * q.heads(); task++) {
      const size_t b = task / q.heads(), head = task % q.heads(), shared = head / (q.heads() / k.heads());
      const int rows = q_sums[b + 1] - q_sums[b], cols = k_sums[b + 1] - k_sums[b];
      const int q_first = packed ? q_sums[b] : 0, k_first = packed ? k_sums[b] : 0;
      for (int row = 0; row < (packed ? rows : int(sq)); row++) {
        const int seen = row >= rows ? 0 : mask < 2 ? cols : std::min(cols, row + 1 + (mask >= 4) * (cols - rows));
        std::vector<double> sums(v.width());
        double total = 0;
        for (int col = 0; col < seen; col++) {
          const size_t from_q = q.start(b, q_first + row, head), from_k = k.start(b, k_first + col, shared);
          double score = 0;
          for (size_t c = 0; c < q.width(); c++) score += double{q.data[from_q + c]} * k.data[from_k + c];
          total += std::exp(scale * score);
          for (size_t c = 0; c < v.width(); c++) {
            sums[c] += std::exp(scale * score) * v.data[v.start(b, k_first + col, shared) + c];
          }
        }
        for (size_t c = 0; c < v.width(); c++) {
          o.data.set(o.start(b, q_first + row, head) + c, total ? sums[c] / total : 0);
        }
        lse.set(packed ? (q_first + row) * q.heads() + head : task * sq + row, std::log(total));
      }
    }
  });
}
}
