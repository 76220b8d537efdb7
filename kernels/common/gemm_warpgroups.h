// A GEMM's tile on `wgmma`: each of two warpgroups takes 64 rows, and reads both operands as they are stored.
#pragma once

#include "common/gemm_operands.h"
#include "common/swizzled_tile.h"

// The tile is kCols wide. The wider it is, the fewer bytes each product needs from the GPU's outer cache.
template <class A, class B, int kTileCols, int kStages>
struct WarpgroupPipeline : GemmTile {
  static constexpr int kCols = kTileCols, kDepth = 128 / sizeof(A), kPasses = 1;
  // The stages that are on their way while one is multiplied.
  static constexpr int kAhead = 2;
  static constexpr int kStageBytes = kStages * (kTile + kCols) * 128;
  using Sums = FragmentSums[kCols / kFragment];

  // Walks an operand's window along k, a tile at a time.
  template <class T, int kLines, bool kKMajor>
  struct Feed {
    using Tile = Either<kKMajor, SwizzledTile<T, kLines, kDepth>, SwizzledTile<T, kDepth, kLines>>;
    typename Tile::template Feed<kThreads> tiles;
    int lines;

    TE_INLINE Feed(Matrix<const T> matrix, const Window& window)
        : tiles(kKMajor ? matrix.at(window.line, window.k) : matrix.at(window.k, window.line), matrix.stride),
          lines(window.lines < kLines ? window.lines : kLines) {}

    TE_INLINE void fill(Copies& copies, Tile& tile, int depth) {
      tiles.fill(copies, tile, kKMajor ? lines : depth, kKMajor ? depth : lines);
      kKMajor ? tiles.go_across() : tiles.go_down();
    }

    static TE_INLINE u64 describe(const Tile& tile, int line, int k) {
      return kKMajor ? tile.describe(line, k) : tile.describe(k, line);
    }
  };

  // Both operands on their way through the stages, which take turns.
  template <bool kKMajorA, bool kKMajorB>
  struct Feeds {
    using FeedA = Feed<A, kTile, kKMajorA>;
    using FeedB = Feed<B, kCols, kKMajorB>;
    struct Stage {
      typename FeedA::Tile a;
      typename FeedB::Tile b;
    };
    FeedA a;
    FeedB b;
    i64 left;
    const int first_line = warpgroup_line();
    int filling = 0;
    Copies copies;

    TE_INLINE Feeds(Matrix<const A> matrix_a, Matrix<const B> matrix_b, const GemmJob& job)
        : a(matrix_a, job.a), b(matrix_b, job.b), left(job.a.depth) {
      TE_ROLLED
      for (int turn = 0; turn < kAhead; ++turn) fill();
    }

    static TE_INLINE Stage& stage(int index) { return reinterpret_cast<Stage*>(dynamic_shared())[index]; }
    static TE_INLINE int after(int index) { return index + 1 < kStages ? index + 1 : 0; }
    // A descriptor's lowest field counts 16 bytes.
    static TE_INLINE u64 in_stage(u64 in_first, int index) {
      return in_first >> 32 << 32 | (static_cast<u32>(in_first) + index * u32{sizeof(Stage) / 16});
    }
    TE_INLINE u64 describe_a(int index, int k) const {
      return in_stage(FeedA::describe(stage(0).a, first_line, k), index);
    }
    TE_INLINE u64 describe_b(int index, int line, int k) const {
      return in_stage(FeedB::describe(stage(0).b, line, k), index);
    }

    TE_INLINE void fill() {
      if (left > 0) {
        const int depth = left < kDepth ? left : kDepth;
        a.fill(copies, stage(filling).a, depth);
        b.fill(copies, stage(filling).b, depth);
      }
      copies.commit();
      left -= kDepth;
      filling = after(filling);
    }

    // Afterwards the oldest stage on its way is full, and everyone has left the one that is filled next.
    TE_INLINE void await_stage() {
      copies.wait<kAhead - 1>();
      __syncthreads();
    }
  };

  static TE_INLINE void put(Slab<kPasses, kCols>& slab, const Sums& sums, int) {
    const int first = threadIdx.x / kWarp * kFragment;
    for_each_item<kCols / kFragment>([&](int f, int line, int item) {
      slab[first + FragmentLayout::line(line)][f * kFragment + FragmentLayout::place(item)] = sums[f].at[line][item];
    });
  }
};

// For f16 and bf16. With narrow tiles, a second block keeps the cores busy while this one waits. With wide ones there
// is room for only one block, so a stage's steps are still running when the next stage's start.
template <class T, bool kWide>
struct WarpgroupProduct : WarpgroupPipeline<T, T, kWide ? 256 : 128, kWide ? 4 : 3> {
  using Pipeline = WarpgroupPipeline<T, T, kWide ? 256 : 128, kWide ? 4 : 3>;
  using typename Pipeline::Sums;
  static constexpr int kSharedBytes = Pipeline::kStageBytes, kResidentBlocks = kWide ? 1 : 2;

  template <bool kKMajorA, bool kKMajorB>
  static TE_INLINE void multiply_stored(Matrix<const T> a, Matrix<const T> b, const GemmJob& job, Sums& sums) {
    typename Pipeline::template Feeds<kKMajorA, kKMajorB> feeds(a, b, job);
    int stage = 0;
    for (i64 done = 0; done < job.a.depth; done += Pipeline::kDepth, stage = feeds.after(stage)) {
      feeds.await_stage();
      if (kWide || feeds.first_line < job.a.lines) {
        Warpgroup<T>::begin(sums);
        TE_UNROLL
        for (int k = 0; k < Pipeline::kDepth; k += kFragment)
          Warpgroup<T>::template step<kKMajorA, kKMajorB>(sums, feeds.describe_a(stage, k),
                                                          feeds.describe_b(stage, 0, k));
        Warpgroup<T>::commit();
      }
      feeds.fill();
      kWide ? Warpgroup<T>::wait_for_earlier() : Warpgroup<T>::end(sums);
    }
    Warpgroup<T>::end(sums);
  }

  // The layouts are part of the instruction.
  static TE_INLINE void multiply(const Operand<T, PerTensor>& a, const Operand<T, PerTensor>& b, const GemmJob& job,
                                 Sums& sums) {
    if (a.k_major && b.k_major) return multiply_stored<true, true>(a.matrix, b.matrix, job, sums);
    if (a.k_major) return multiply_stored<true, false>(a.matrix, b.matrix, job, sums);
    if (b.k_major) return multiply_stored<false, true>(a.matrix, b.matrix, job, sums);
    multiply_stored<false, false>(a.matrix, b.matrix, job, sums);
  }
};

// For FP8 operands that are both k-major. The cores keep few bits, so each stage's sums are scaled and added in f32.
// One warpgroup does that while the other multiplies.
template <class A, class B, class Blocks, bool kWide>
struct WarpgroupFp8Product : WarpgroupPipeline<A, B, kWide ? 256 : 128, 4> {
  using Pipeline = WarpgroupPipeline<A, B, kWide ? 256 : 128, 4>;
  using Pipeline::kCols, Pipeline::kDepth, Pipeline::kTile;
  using typename Pipeline::Sums;
  using Cores = Warpgroup<A, B>;
  // The columns of one step.
  static constexpr int kPart = 128, kPartFragments = kPart / kFragment;
  static constexpr bool kScaled = Blocks::kLength > 0;
  static_assert(!kScaled || Blocks::kLength == kDepth);

  // One for each stage, after the stages.
  struct Scales {
    float a[kTile], b[kCols];
  };
  static constexpr int kSharedBytes = Pipeline::kStageBytes + 4 * sizeof(Scales), kResidentBlocks = 1;

  static TE_INLINE Scales& scales(int stage) {
    return reinterpret_cast<Scales*>(dynamic_shared() + Pipeline::kStageBytes)[stage];
  }

  // A thread fetches the scale of one line of each operand, a stage before it is needed.
  struct ScaleFeed {
    const f32 *a, *b;
    float fetched_a = 0.0f, fetched_b = 0.0f;
    // The stages whose scales are still to be fetched.
    int left;

    TE_INLINE ScaleFeed(const Operand<A, Blocks>& of_a, const Operand<B, Blocks>& of_b, const GemmJob& job)
        : a(first(of_a.block_scales, job.a.line, job.a.lines < kTile ? job.a.lines : kTile)),
          b(first(of_b.block_scales, job.b_scale_line, job.b.lines < kCols ? job.b.lines : kCols)),
          left(kScaled ? ceil_div(job.a.depth, kDepth) : 0) {
      if (job.a.lines <= 0 || job.b.lines <= 0) left = 0;
      fetch();
    }

    // A thread past the last line takes the first again. Those sums are never stored.
    static TE_INLINE const f32* first(const BlockScales<Blocks>& scales, i64 line, i64 lines) {
      return scales.data + scales.index.of(line + (threadIdx.x < lines ? threadIdx.x : 0), 0);
    }

    TE_INLINE void fetch() {
      if (left-- <= 0) return;
      fetched_a = a->value, fetched_b = b->value;
      if (!Blocks::kOneForLine) ++a, ++b;
    }

    TE_INLINE void fill(int stage) {
      if (threadIdx.x < kTile) scales(stage).a[threadIdx.x] = fetched_a;
      if (threadIdx.x < kCols) scales(stage).b[threadIdx.x] = fetched_b;
      fetch();
    }
  };

  static TE_INLINE bool is_normal(float value) { return (__float_as_uint(value) >> 23 & 255) - 1 < 254; }

  // The scales of this thread's two lines, and of each part's first column. They are read before a stage's steps start,
  // which keep shared memory busy.
  struct OwnScales {
    float a[2], b[kCols / kPart];

    TE_INLINE OwnScales(int stage) {
      TE_UNROLL
      for (int line = 0; line < 2 && kScaled; ++line)
        a[line] = scales(stage).a[threadIdx.x / kWarp * kFragment + FragmentLayout::line(line)];
      TE_UNROLL
      for (int part = 0; part < kCols / kPart && kScaled; ++part) b[part] = scales(stage).b[part * kPart];
    }
  };

  // With `lines_share`, all columns of a part have one scale.
  static TE_INLINE void add_run(const FragmentSums (&run)[kPartFragments], int stage, int part, const OwnScales& own,
                                bool lines_share, Sums& totals) {
    if (kScaled && lines_share) {
      // One factor for each line halves the work, unless it leaves the normal range.
      const float factors[] = {own.a[0] * own.b[part], own.a[1] * own.b[part]};
      if (is_normal(factors[0]) && is_normal(factors[1])) {
        return for_each_item<kPartFragments>([&](int f, int line, int item) {
          float& total = totals[part * kPartFragments + f].at[line][item];
          total = fmaf(run[f].at[line][item], factors[line], total);
        });
      }
    }
    for_each_item<kPartFragments>([&](int f, int line, int item) {
      float& total = totals[part * kPartFragments + f].at[line][item];
      if constexpr (kScaled) {
        const float of_b = scales(stage).b[part * kPart + f * kFragment + FragmentLayout::place(item)];
        total = fmaf(run[f].at[line][item] * own.a[line], of_b, total);
      } else {
        total += run[f].at[line][item];
      }
    });
  }

  static TE_INLINE void multiply(const Operand<A, Blocks>& a, const Operand<B, Blocks>& b, const GemmJob& job,
                                 Sums& totals) {
    typename Pipeline::template Feeds<true, true> feeds(a.matrix, b.matrix, job);
    ScaleFeed scale_feed(a, b, job);
    if constexpr (kScaled) scale_feed.fill(0);
    feeds.await_stage();
    FragmentSums run[kPartFragments] = {};
    int stage = 0;
    for (i64 done = 0; done < job.a.depth; done += kDepth, stage = feeds.after(stage)) {
      const OwnScales own(stage);
      TE_UNROLL
      for (int part = 0; part < kCols / kPart; ++part) {
        Cores::begin(run);
        Cores::template fp8_step<false>(run, feeds.describe_a(stage, 0), feeds.describe_b(stage, part * kPart, 0));
        TE_UNROLL
        for (int k = 32; k < kDepth; k += 32)
          Cores::template fp8_step<true>(run, feeds.describe_a(stage, k), feeds.describe_b(stage, part * kPart, k));
        Cores::commit();
        if (part == 0) {
          feeds.fill();
          if constexpr (kScaled) scale_feed.fill(feeds.after(stage));
        }
        // The barrier comes while the cores are busy.
        if (part + 1 == kCols / kPart) feeds.await_stage();
        Cores::end(run);
        add_run(run, stage, part, own, b.block_scales.index.lines_share, totals);
      }
    }
  }
};
