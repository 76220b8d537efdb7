// Moves tokens into rows that are ordered by expert, and back.
//
// The order comes from a counting sort in three steps, which is stable: a block counts a chunk of slots, one block
// turns the counts into first rows, and each slot adds its rank within its chunk.
#include "common/rows.h"

// The slots of a chunk.
constexpr int kChunk = 256;

struct Slots {
  Matrix<const int> indices;
  // [chunks, experts]: first the counts, and then the first rows.
  u32* table;
  i64 tokens, top_k, experts;

  TE_INLINE i64 mine() const { return static_cast<i64>(blockIdx.x) * kChunk + threadIdx.x; }
  // Negative for a slot that is dropped, or lies past the end.
  TE_INLINE int expert(i64 slot) const { return slot < tokens * top_k ? *indices.at(slot / top_k, slot % top_k) : -1; }
  TE_INLINE u32* entry(i64 chunk, i64 expert) const { return table + chunk * experts + expert; }
};

template <int kThreads = kChunk>
struct CountSlots {
  static constexpr Geometry geometry{kThreads, kChunk};
  using Args = Slots;

  static TE_INLINE void run(const Slots& slots) {
    for (i64 expert = threadIdx.x; expert < slots.experts; expert += kThreads) *slots.entry(blockIdx.x, expert) = 0;
    __syncthreads();
    const int expert = slots.expert(slots.mine());
    if (expert >= 0) atomicAdd(slots.entry(blockIdx.x, expert), 1u);
  }
};

template <int kThreads = 256>
struct FirstRows {
  static constexpr Geometry geometry{kThreads};

  struct Args {
    Slots slots;
    i64 chunks, align;
  };

  // Each thread takes an equal share of the table, in the order of expert and then of chunk.
  template <class F>
  static TE_INLINE void for_each_entry(const Args& args, F visit) {
    const i64 entries = args.chunks * args.slots.experts, share = ceil_div(entries, kThreads);
    i64 at = threadIdx.x * share, expert = at / args.chunks, chunk = at % args.chunks;
    for (const i64 end = at + share; at < end && at < entries; ++at) {
      visit(*args.slots.entry(chunk, expert));
      if (++chunk == args.chunks) chunk = 0, ++expert;
    }
  }

  static TE_INLINE void run(const Args& args) {
    __shared__ u32 totals[kThreads];
    if (args.align > 1) {
      // An expert's padding counts as rows of its last chunk, which come after all of its real rows.
      for (i64 expert = threadIdx.x; expert < args.slots.experts; expert += kThreads) {
        u32 rows = 0;
        for (i64 chunk = 0; chunk < args.chunks; ++chunk) rows += *args.slots.entry(chunk, expert);
        *args.slots.entry(args.chunks - 1, expert) += ceil_div(rows, args.align) * args.align - rows;
      }
      __syncthreads();
    }
    u32 total = 0, row = 0;
    for_each_entry(args, [&](u32& count) { total += count; });
    totals[threadIdx.x] = total;
    __syncthreads();
    for (u32 earlier = 0; earlier < threadIdx.x; ++earlier) row += totals[earlier];
    for_each_entry(args, [&](u32& entry) {
      const u32 count = entry;
      entry = row;
      row += count;
    });
  }
};

template <int kThreads = kChunk>
struct MapRows {
  static constexpr Geometry geometry{kThreads, kChunk};

  struct Args {
    Slots slots;
    Matrix<int> row_map;
    // Null unless the probabilities move too.
    Matrix<const float> probs;
    float* permuted_probs;
    i64 rows;
  };

  static TE_INLINE void run(const Args& args) {
    __shared__ int experts[kChunk];
    const Slots& slots = args.slots;
    const i64 slot = slots.mine();
    const int expert = experts[threadIdx.x] = slots.expert(slot);
    __syncthreads();
    if (slot >= slots.tokens * slots.top_k) return;
    i64 row = expert < 0 ? args.rows : *slots.entry(blockIdx.x, expert);
    for (u32 earlier = 0; earlier < threadIdx.x; ++earlier) row += experts[earlier] == expert;
    *args.row_map.at(slot % slots.top_k, slot / slots.top_k) = row < args.rows ? row : -1;
    if (args.probs.data && row < args.rows)
      args.permuted_probs[row] = *args.probs.at(slot / slots.top_k, slot % slots.top_k);
  }
};

struct Routes {
  Matrix<const int> row_map;
  Matrix<const float> probs;
  i64 tokens, top_k, cols;

  TE_INLINE i64 row(i64 token, i64 slot) const { return *row_map.at(slot, token); }
  TE_INLINE float weight(i64 token, i64 slot) const { return probs.data ? *probs.at(token, slot) : 1.0f; }
};

// A warp takes one token's part of a tile.
struct TokenTiles {
  static constexpr Geometry geometry{kRowThreads, kRowThreads / kWarp, 1024};

  // Calls `visit(token, col, count)` for each of this thread's runs.
  template <int kLength, class F>
  static TE_INLINE void for_each_run(const Routes& routes, F visit) {
    const Corner corner = block_corner(routes.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 token = corner.row + threadIdx.x / kWarp, left = routes.cols - corner.col;
    if (token >= routes.tokens) return;
    RowGroup<false>::for_each_run<kLength>(left < geometry.tile_cols ? left : geometry.tile_cols,
                                           [&](i64 col, i64 count) { visit(token, corner.col + col, count); });
  }
};

// `Bits` is an unsigned type as wide as an element.
template <class Bits>
struct CopyToRows : TokenTiles {
  static constexpr int kLength = 16 / sizeof(Bits);

  struct Args {
    Routes routes;
    Matrix<const Bits> tokens;
    Matrix<Bits> rows;
  };

  static TE_INLINE void run(const Args& args) {
    for_each_run<kLength>(args.routes, [&](i64 token, i64 col, i64 count) {
      const Pack<Bits, kLength> run = load_pack<kLength>(args.tokens.at(token, col), count);
      for (i64 slot = 0; slot < args.routes.top_k; ++slot) {
        const i64 row = args.routes.row(token, slot);
        if (row >= 0) store_pack(args.rows.at(row, col), run, count);
      }
    });
  }
};

template <class T>
struct SumRows : TokenTiles {
  struct Args {
    Routes routes;
    Matrix<const T> rows;
    Matrix<T> tokens;
  };

  static TE_INLINE void run(const Args& args) {
    for_each_run<kRun>(args.routes, [&](i64 token, i64 col, i64 count) {
      float sums[kRun] = {}, values[kRun];
      for (i64 slot = 0; slot < args.routes.top_k; ++slot) {
        const i64 row = args.routes.row(token, slot);
        if (row < 0) continue;
        const float weight = args.routes.weight(token, slot);
        load(values, args.rows.at(row, col), count);
        TE_UNROLL
        for (int i = 0; i < kRun; ++i) sums[i] += weight * values[i];
      }
      store(args.tokens.at(token, col), sums, count);
    });
  }
};

// A thread takes one slot, and fetches the gradient of its probability from its row.
template <int kThreads = 256>
struct ProbabilityGradients {
  static constexpr Geometry geometry{kThreads, kThreads};

  struct Args {
    Routes routes;
    Matrix<float> dprobs;
    const float* dpermuted_probs;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 number = static_cast<i64>(blockIdx.x) * kThreads + threadIdx.x;
    const i64 token = number / args.routes.top_k, slot = number % args.routes.top_k;
    if (token >= args.routes.tokens) return;
    const i64 row = args.routes.row(token, slot);
    *args.dprobs.at(token, slot) = row < 0 ? 0.0f : args.dpermuted_probs[row];
  }
};

// A warp takes one slot.
template <class T>
struct UnpermuteGradients {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry = Group::geometry;

  struct Args {
    Routes routes;
    Matrix<const T> dy, x;
    Matrix<T> dx;
    Matrix<float> dprobs;
  };

  static TE_INLINE void run(const Args& args) {
    const Routes& routes = args.routes;
    const i64 token = Group::row() / routes.top_k, slot = Group::row() % routes.top_k;
    if (token >= routes.tokens) return;
    const i64 row = routes.row(token, slot);
    const float weight = routes.weight(token, slot);
    float dot = 0.0f;
    Group::for_each_run(row < 0 ? 0 : routes.cols, [&](i64 col, i64 count) {
      float dy[kRun], x[kRun] = {};
      load(dy, args.dy.at(token, col), count);
      if (args.x.data) load(x, args.x.at(row, col), count);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) {
        dot += dy[i] * x[i];
        dy[i] *= weight;
      }
      store(args.dx.at(row, col), dy, count);
    });
    if (!args.dprobs.data) return;
    dot = Group::sum(dot);
    if (Group::leads()) *args.dprobs.at(token, slot) = dot;
  }
};
