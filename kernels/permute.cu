// Moves tokens into rows that are ordered by expert, and back.
//
// The order comes from a counting sort in three steps, which is stable: a block counts a chunk of slots, one block
// turns the counts into first rows, and each slot adds its rank within its chunk.
#include "common/rows.h"
#include "common/runs.h"

// The slots of a chunk.
constexpr int kChunk = 256;

struct Slots {
  Matrix<const int> indices;
  // [experts, chunks]: first the counts, and then the first rows.
  u32* table;
  i64 tokens, top_k, experts, chunks;

  TE_INLINE i64 mine() const { return static_cast<i64>(blockIdx.x) * kChunk + threadIdx.x; }
  // Negative for a slot that is dropped, or lies past the end.
  TE_INLINE int expert(i64 slot) const { return slot < tokens * top_k ? *indices.at(slot / top_k, slot % top_k) : -1; }
  TE_INLINE u32* entry(i64 chunk, i64 expert) const { return table + expert * chunks + chunk; }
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

// Turns each count into the sum of those before it. Each thread takes kShare neighbours in each pass over the table.
template <int kThreads = 512>
struct FirstRows {
  static constexpr Geometry geometry{kThreads};
  static constexpr int kShare = 16, kTeam = 32;

  struct Args {
    Slots slots;
    i64 align;
  };

  // Of all threads' values: the sum of those before this thread's, and the sum of all.
  static TE_INLINE void scan(u32 value, u32& before, u32& all) {
    __shared__ u32 by_thread[kThreads], by_team[kThreads / kTeam];
    const u32 team = threadIdx.x / kTeam, member = threadIdx.x % kTeam;
    by_thread[threadIdx.x] = value;
    __syncthreads();
    before = all = 0;
    TE_UNROLL
    for (u32 other = 0; other < kTeam; ++other) before += other < member ? by_thread[team * kTeam + other] : 0;
    if (member == kTeam - 1) by_team[team] = before + value;
    __syncthreads();
    TE_UNROLL
    for (u32 other = 0; other < kThreads / kTeam; ++other) {
      before += other < team ? by_team[other] : 0;
      all += by_team[other];
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Slots& slots = args.slots;
    if (args.align > 1) {
      // An expert's padding counts as rows of its last chunk, which come after all of its real rows.
      for (i64 expert = threadIdx.x; expert < slots.experts; expert += kThreads) {
        u32 rows = 0;
        for (i64 chunk = 0; chunk < slots.chunks; ++chunk) rows += *slots.entry(chunk, expert);
        *slots.entry(slots.chunks - 1, expert) += ceil_div(rows, args.align) * args.align - rows;
      }
      __syncthreads();
    }
    u32 earlier_passes = 0;
    for (i64 done = 0; done < slots.chunks * slots.experts; done += kThreads * kShare) {
      const i64 first = done + threadIdx.x * kShare, count = slots.chunks * slots.experts - first;
      Pack<u32, kShare> entries = load_pack<kShare>(slots.table + first, count);
      u32 total = 0, row, in_pass;
      TE_UNROLL
      for (const u32 entry : entries.item) total += entry;
      scan(total, row, in_pass);
      TE_UNROLL
      for (u32& entry : entries.item) {
        row += entry;
        entry = earlier_passes + row - entry;
      }
      store_pack(slots.table + first, entries, count);
      earlier_passes += in_pass;
    }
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
};

// `Bits` is an unsigned type as wide as an element. A thread reads all its runs of a token before it writes any.
template <class Bits>
struct CopyToRows : TokenTiles {
  static constexpr int kRuns = geometry.tile_cols / (kWarp * kRun);

  struct Args {
    Routes routes;
    Matrix<const Bits> tokens;
    Matrix<Bits> rows;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.routes.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 token = corner.row + threadIdx.x / kWarp;
    if (token >= args.routes.tokens) return;
    Run<Bits> runs[kRuns];
    TE_UNROLL
    for (int k = 0; k < kRuns; ++k) {
      const i64 col = corner.col + RowGroup<false>::start(k);
      runs[k] = load_run(args.tokens.at(token, col), args.routes.cols - col);
    }
    for (i64 slot = 0; slot < args.routes.top_k; ++slot) {
      const i64 row = args.routes.row(token, slot);
      TE_UNROLL
      for (int k = 0; k < kRuns; ++k) {
        const i64 col = corner.col + RowGroup<false>::start(k);
        if (row >= 0) store_run(args.rows.at(row, col), runs[k], args.routes.cols - col);
      }
    }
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
    const Corner corner = block_corner(args.routes.cols, geometry.tile_rows, geometry.tile_cols);
    const i64 token = corner.row + threadIdx.x / kWarp, left = args.routes.cols - corner.col;
    if (token >= args.routes.tokens) return;
    RowGroup<false>::for_each_run(left < geometry.tile_cols ? left : geometry.tile_cols, [&](i64 start, i64 count) {
      const i64 col = corner.col + start;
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
