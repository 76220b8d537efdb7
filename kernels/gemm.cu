// Matrix products, single and grouped. A block finds its tile of d, has a Product sum it up, and writes it.
#include "common/gemm_epilogue.h"
#include "common/gemm_steps.h"
#include "common/gemm_warpgroups.h"
#include "common/groups.h"

// kKMajor promises that both operands are. kWide asks for wider tiles, where there are any.
template <class A, class B, class D, class Side, class Blocks, bool kTf32, bool kKMajor, bool kWide>
struct Gemm : GemmTile {
  static TE_INLINE auto product_type() {
    if constexpr (kHasWarpgroupStep<A> && kSame<A, B>) {
      return WarpgroupProduct<A, kWide>{};
    } else if constexpr (kHasWarpgroupFp8Step<A> && kHasWarpgroupFp8Step<B> && kKMajor && !Blocks::kMx) {
      return WarpgroupFp8Product<A, B, Blocks, kWide>{};
    } else {
      return StepProduct<A, B, Blocks, kTf32>{};
    }
  }
  using Product = decltype(product_type());
  using Sums = typename Product::Sums;
  static constexpr int kCols = Product::kCols;
  static constexpr Geometry geometry{kThreads, kTile, kCols, Product::kSharedBytes, Product::kResidentBlocks};

  struct Args {
    Operand<A, Blocks> a;
    Operand<B, Blocks> b;
    Epilogue<D, Side> epilogue;
    // m and n, and the groups that divide m.
    Extent extent;
    i64 depth;
    // The groups that divide k, or null.
    const i64* depth_groups;
    int split_accumulator;
  };

  // Blocks go down a band of tiles before they go across, so that those that run together share operands in the cache.
  static TE_INLINE Corner banded_corner(i64 m, i64 n) {
    constexpr u32 kBand = kCols / 16;
    const u32 in_band = kBand * tiles_along(n, kCols), first = blockIdx.x / in_band * kBand,
              place = blockIdx.x % in_band;
    const u32 left = tiles_along(m, kTile) - first, height = left < kBand ? left : kBand;
    return {static_cast<i64>(first + place % height) * kTile, static_cast<i64>(place / height) * kCols};
  }

  static TE_INLINE GemmJob find_job(const Args& args) {
    const i64 m = args.extent.rows, n = args.extent.cols;
    GroupTile tile = find_tile(args.extent, kTile, kCols);
    i64 k = 0, depth = args.depth, d_row = tile.first_row, b_copy = tile.group;
    if (args.depth_groups) {
      const i64 padded_rows = static_cast<i64>(tiles_along(m, kTile)) * kTile;
      tile.group = tile.corner.row / padded_rows;
      tile.corner.row %= padded_rows;
      for (int group = 0; group < tile.group; ++group) k += args.depth_groups[group];
      depth = args.depth_groups[tile.group];
      d_row = tile.group * m;
    } else if (!args.extent.groups) {
      tile.corner = banded_corner(m, n);
    }
    const Window a{tile.first_row + tile.corner.row, k, tile.rows - tile.corner.row, depth};
    Window b{tile.corner.col, k, n - tile.corner.col, depth};
    (args.b.k_major ? b.line : b.k) += b_copy * (args.b.k_major ? n : args.depth);
    return {tile.group,
            a,
            b,
            d_row + tile.corner.row,
            tile.corner.col,
            b_copy * n + tile.corner.col,
            args.split_accumulator != 0};
  }

  // The sums pass through shared memory, so that threads write runs of neighbours.
  static TE_INLINE void write_tile(const Args& args, const GemmJob& job, const Sums& totals) {
    constexpr int kPasses = Product::kPasses;
    static_assert(sizeof(Slab<kPasses, kCols>) <= Product::kSharedBytes);
    auto& slab = *reinterpret_cast<Slab<kPasses, kCols>*>(dynamic_shared());
    const Epilogue<D, Side>& epilogue = args.epilogue;
    const auto factor_of = [&](i64 index) { return epilogue.alpha * args.a.factor(index) * args.b.factor(job.group); };
    constexpr bool kByRow = Blocks::kNvfp4 && Blocks::kByLine;
    const float common_factor = kByRow ? 0.0f : factor_of(job.group);
    float amax = 0.0f;
    for (int pass = 0; pass < kPasses && 16 * pass < job.a.lines; ++pass) {
      __syncthreads();
      Product::put(slab, totals, pass);
      __syncthreads();
      for (int piece = threadIdx.x; piece < kTile / kPasses * kCols / kRun; piece += kThreads) {
        const int line = piece / (kCols / kRun), row = (line / 16 * kPasses + pass) * 16 + line % 16,
                  col = piece % (kCols / kRun) * kRun;
        if (row >= job.a.lines || col >= job.b.lines) continue;
        float values[kRun];
        load(values, reinterpret_cast<const f32*>(&slab[line][col]), kRun);
        const float factor = kByRow ? factor_of(job.a.line + row) : common_factor;
        amax = fmaxf(amax, epilogue.finish(values, factor, job.row + row, job.col + col, job.group * args.extent.cols,
                                           job.b.lines - col));
      }
    }
    if constexpr (sizeof(D) == 1) {
      update_amax<kThreads>(epilogue.amax, amax);
      if (blockIdx.x == 0 && threadIdx.x == 0) *epilogue.d_scale_inv = 1.0f / *epilogue.d_scale;
    }
  }

  static TE_INLINE void run(const Args& args) {
    const GemmJob job = find_job(args);
    Sums totals = {};
    if constexpr (Blocks::kLength > 0) {
      Product::multiply(args.a.of_group(args.depth_groups, job.group, args.extent.rows),
                        args.b.of_group(args.depth_groups, job.group, args.extent.cols), job, totals);
    } else {
      Product::multiply(args.a, args.b, job, totals);
    }
    write_tile(args, job, totals);
  }
};

// The bias gradient of a weight-gradient GEMM: a warp sums one line of a along k.
template <class A, class Side>
struct OperandSums {
  static constexpr Geometry geometry{256, 256 / kWarp};

  struct Args {
    Operand<A, PerTensor> a;
    Side* sums;
    i64 lines, depth;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 line = static_cast<i64>(blockIdx.x) * geometry.tile_rows + threadIdx.x / kWarp;
    if (line >= args.lines) return;
    float sum = 0.0f;
    for (i64 k = threadIdx.x % kWarp; k < args.depth; k += kWarp) {
      sum += (args.a.k_major ? args.a.matrix.at(line, k) : args.a.matrix.at(k, line))->to_float();
    }
    sum = warp_reduce<Add>(sum);
    if (threadIdx.x % kWarp == 0) args.sums[line] = Side::from(sum * args.a.factor(0));
  }
};
