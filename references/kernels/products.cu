// The judge's two matrix products: one in f64 for values, and one from bf16 to f32 for what only a bound needs.
#include "judge/numbers.h"
#include "prelude/async_copy.h"

namespace judge {

// A block computes a square tile of the result. The host's side of this is in `src/device/products.rs`.
constexpr int kTile = 128, kProductThreads = 256;

// A stack of matrices. Strides count elements, and keep every line aligned to 16 bytes.
struct Stack {
  i64 line_stride, batch_stride;
};

// `count` products of one shape, each of `batch` matrices: c[m, n] = a[m, k] * b[n, k]. The depth k is a multiple
// of 32.
struct Shape {
  i64 count, batch, m, n, k;
  Stack a, b, c;
  // So many matrices of `a` in a row take the same one of `b`.
  i64 sharing;
  i64 accumulates;
};

struct Place {
  i64 product, batch, row, col;
};

// Blocks that run at the same time take a patch of tiles that is 8 high, and so share their operands in the cache.
TE_INLINE Place place_of_block(const Shape& shape) {
  constexpr u32 kPatch = 8;
  const u32 down = ceil_div(shape.m, kTile), across = ceil_div(shape.n, kTile);
  const u32 matrix = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  const u32 top = tile / (kPatch * across) * kPatch, height = lesser(kPatch, down - top), rest = tile - top * across;
  const u32 count = shape.count;
  return {matrix % count, matrix / count, static_cast<i64>(top + rest % height) * kTile,
          static_cast<i64>(rest / height) * kTile};
}

// Has `stage(k, slot)` start the copies of each stretch of k, and `multiply(slot)` use them some turns later.
template <int kStages, int kDepth, class Work>
TE_INLINE void pipeline(Work& work, i64 depth) {
  Copies copies;
  for (int slot = 0; slot < kStages - 1; ++slot) {
    if (slot * kDepth < depth) work.stage(copies, slot * kDepth, slot);
    copies.commit();
  }
  int slot = 0;
  for (i64 k = 0; k < depth; k += kDepth, slot = (slot + 1) % kStages) {
    copies.template wait<kStages - 2>();
    __syncthreads();
    work.multiply(slot);
    if (k + (kStages - 1) * kDepth < depth)
      work.stage(copies, k + (kStages - 1) * kDepth, (slot + kStages - 1) % kStages);
    copies.commit();
  }
}

// A tile of an f64 operand in shared memory. With kAlongK, k runs along the stored lines. The padding keeps the lanes
// of a warp in different banks.
template <int kDepth, bool kAlongK>
struct WideTile {
  using Pair = Pack<double, 2>;
  static constexpr int kLines = kAlongK ? kTile : kDepth, kWidth = kAlongK ? kDepth : kTile;
  Pair pairs[kLines][kWidth / 2 + 2];

  TE_INLINE double at(int line, int k) const {
    return kAlongK ? pairs[line][k / 2].item[k % 2] : pairs[k][line / 2].item[line % 2];
  }

  // A line past the last is read as the last. Its results are not stored.
  TE_INLINE void fetch(Copies& copies, const double* matrix, i64 stride, i64 first, i64 lines, i64 k) {
    TE_UNROLL
    for (int turn = 0; turn < kLines * kWidth / 2 / kProductThreads; ++turn) {
      const int i = turn * kProductThreads + threadIdx.x, row = i / (kWidth / 2), pair = i % (kWidth / 2);
      const i64 offset = kAlongK ? lesser(first + row, lines - 1) * stride + k + 2 * pair
                                 : (k + row) * stride + lesser(first + 2 * pair, (lines - 1) / 2 * 2);
      copies.start(pairs[row][pair], matrix + offset);
    }
  }
};

// What is multiplied in place of an element.
enum Term : i64 { kValue, kSize, kSquare };

// kLeftAlongK and kRightAlongK say how the operands are stored.
template <bool kLeftAlongK, bool kRightAlongK>
struct WideProduct {
  static constexpr int kDepth = TE_SHARED_BYTES >= 216 << 10 ? 32 : TE_SHARED_BYTES >= 120 << 10 ? 16 : 8;
  static constexpr int kStages = kDepth > 8 ? 3 : 2;
  struct Stage {
    WideTile<kDepth, kLeftAlongK> a;
    WideTile<kDepth, kRightAlongK> b;
  };
  static constexpr Geometry geometry{kProductThreads, kTile, kTile, kStages * sizeof(Stage)};

  struct Operands {
    const double *a, *b;
    double* c;
    // `a` is never squared.
    i64 a_term, b_term;
  };
  struct Args {
    Shape shape;
    Operands products[5];
  };

  const Shape& shape;
  const Place place;
  const Operands operands;
  Stage* const stages = reinterpret_cast<Stage*>(dynamic_shared());
  // A group of 32 threads has 64 rows and 32 columns, in the layout of NVIDIA's instruction for 16 rows and 8 columns.
  const int top = threadIdx.x / 128 * 64, left = threadIdx.x / 32 % 4 * 32, line = threadIdx.x % 32 / 4,
            part = threadIdx.x % 4;
  double sums[4][4][4] = {};

  TE_INLINE void stage(Copies& copies, i64 k, int slot) {
    const double* a = operands.a + place.batch * shape.a.batch_stride;
    const double* b =
        operands.b + static_cast<u32>(place.batch) / static_cast<u32>(shape.sharing) * shape.b.batch_stride;
    stages[slot].a.fetch(copies, a, shape.a.line_stride, place.row, shape.m, k);
    stages[slot].b.fetch(copies, b, shape.b.line_stride, place.col, shape.n, k);
  }

  static TE_INLINE double signed_if(double x, bool keeps_sign) {
    return from_bits(bits_of(x) & (keeps_sign ? ~0ull : ~kSignBit));
  }
  TE_INLINE double a_at(int slot, int row, int k) const {
    return signed_if(stages[slot].a.at(top + row, k), operands.a_term == kValue);
  }
  template <bool kSquares>
  TE_INLINE double b_at(int slot, int col, int k) const {
    const double x = stages[slot].b.at(left + col, k);
    return kSquares ? x * x : signed_if(x, operands.b_term == kValue);
  }

  // Squaring competes with the matrix instructions, so the other products must not pay for it.
  TE_INLINE void multiply(int slot) {
    if (place.row + top >= shape.m || place.col + left >= shape.n) return;
    operands.b_term == kSquare ? add_products<true>(slot) : add_products<false>(slot);
  }

  template <bool kSquares>
  TE_INLINE void add_products(int slot) {
#if defined(TE_TARGET_CUDA) && __CUDA_ARCH__ >= 900
    TE_UNROLL
    for (int k = part; k < part + kDepth; k += 8) {
      double b[4][2];
      TE_UNROLL
      for (int j = 0; j < 8; ++j) b[j / 2][j % 2] = b_at<kSquares>(slot, j / 2 * 8 + line, k + j % 2 * 4);
      TE_UNROLL
      for (int i = 0; i < 4; ++i) {
        double a[4];
        TE_UNROLL
        for (int j = 0; j < 4; ++j) a[j] = a_at(slot, i * 16 + j % 2 * 8 + line, k + j / 2 * 4);
        TE_UNROLL
        for (int j = 0; j < 4; ++j) {
          double(&c)[4] = sums[i][j];
          asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
              "%2, %3};"
              : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
              : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[j][0]), "d"(b[j][1]));
        }
      }
    }
#else
    TE_ROLLED
    for (int k = 0; k < kDepth; ++k) {
      double b[8];
      TE_UNROLL
      for (int j = 0; j < 8; ++j) b[j] = b_at<kSquares>(slot, j / 2 * 8 + 2 * part + j % 2, k);
      TE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const double a = a_at(slot, i * 8 + line, k);
        TE_UNROLL
        for (int j = 0; j < 8; ++j) sums[i / 2][j / 2][i % 2 * 2 + j % 2] += a * b[j];
      }
    }
#endif
  }

  static TE_INLINE void run(const Args& args) {
    const Shape& shape = args.shape;
    const Place place = place_of_block(shape);
    WideProduct work{shape, place, args.products[place.product]};
    pipeline<kStages, kDepth>(work, shape.k);
    double* c = work.operands.c + place.batch * shape.c.batch_stride;
    TE_UNROLL
    for (int item = 0; item < 64; ++item) {
      const i64 row = place.row + work.top + item / 16 * 16 + item % 4 / 2 * 8 + work.line;
      const i64 col = place.col + work.left + item / 4 % 4 * 8 + 2 * work.part + item % 2;
      if (row >= shape.m || col >= shape.n) continue;
      double& target = c[row * shape.c.line_stride + col];
      target = work.sums[item / 16][item / 4 % 4][item % 4] + (shape.accumulates ? target : 0.0);
    }
  }
};

// Both operands have k along their lines.
struct NarrowProduct {
  static constexpr int kDepth = 32, kStages = 3;
  // A lane takes 8 neighbouring elements of a line for two steps. The order of k does not matter, as long as it is the
  // same in both operands.
  using Run = Pack<u32, 4>;
  struct Stage {
    Run runs[2][kTile][4];
  };
  static constexpr Geometry geometry{kProductThreads, kTile, kTile, kStages * sizeof(Stage), 2};

  struct Args {
    Shape shape;
    const bf16 *a, *b;
    float* c;
    // From one product to the next.
    i64 a_stride, b_stride, c_stride;
  };

  static constexpr int kAcross = kTile / (4 * Step::kCols);
  const Args& args;
  const Place place;
  Stage* const stages = reinterpret_cast<Stage*>(dynamic_shared());
  const int top = threadIdx.x / Step::kLanes / kAcross * 64,
            left = threadIdx.x / Step::kLanes % kAcross * 4 * Step::kCols;
  float sums[4][4][4] = {};

  TE_INLINE void stage(Copies& copies, i64 k, int slot) {
    const Shape& shape = args.shape;
    const bf16* a = args.a + place.product * args.a_stride + place.batch * shape.a.batch_stride + k;
    const bf16* b = args.b + place.product * args.b_stride + place.batch * shape.b.batch_stride + k;
    TE_UNROLL
    for (int turn = 0; turn < kTile * 4 / kProductThreads; ++turn) {
      const int line = turn * kProductThreads / 4 + threadIdx.x / 4, run = threadIdx.x % 4;
      const bf16* sources[2] = {a + lesser(place.row + line, shape.m - 1) * shape.a.line_stride,
                                b + lesser(place.col + line, shape.n - 1) * shape.b.line_stride};
      TE_UNROLL
      for (int side = 0; side < 2; ++side) {
        copies.start(stages[slot].runs[side][line][run], reinterpret_cast<const u32*>(sources[side] + 8 * run));
      }
    }
  }

  // On `emu` a step is slow, and most of a small product's tile is empty.
  TE_INLINE bool is_skipped(int i, int j) const {
#ifdef TE_TARGET_EMU
    if (kWarp == Step::kLanes)
      return place.row + top + 16 * i >= args.shape.m || place.col + left + Step::kCols * j >= args.shape.n;
#endif
    return false;
  }

  TE_INLINE void multiply(int slot) {
    Run b[4];
    TE_UNROLL
    for (int j = 0; j < 4; ++j) b[j] = stages[slot].runs[1][left + j * Step::kCols + Step::line()][Step::part()];
    TE_UNROLL
    for (int i = 0; i < 4; ++i) {
      Run rows[Step::kHeldRows];
      TE_UNROLL
      for (int r = 0; r < Step::kHeldRows; ++r)
        rows[r] = stages[slot].runs[0][top + 16 * i + 8 * r + Step::line()][Step::part()];
      TE_UNROLL
      for (int step = 0; step < 2; ++step) {
        u32 a[2 * Step::kHeldRows];
        TE_UNROLL
        for (int w = 0; w < 2 * Step::kHeldRows; ++w)
          a[w] = rows[w % Step::kHeldRows].item[2 * step + w / Step::kHeldRows];
        TE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const u32 column[2] = {b[j].item[2 * step], b[j].item[2 * step + 1]};
          if (!is_skipped(i, j)) mma<bf16, bf16>(sums[i][j], a, column);
        }
      }
    }
  }

  static TE_INLINE void run(const Args& args) {
    const Shape& shape = args.shape;
    const Place place = place_of_block(shape);
    NarrowProduct work{args, place};
    pipeline<kStages, kDepth>(work, shape.k);
    float* c = args.c + place.product * args.c_stride + place.batch * shape.c.batch_stride;
    TE_UNROLL
    for (int item = 0; item < 64; ++item) {
      const i64 row = place.row + work.top + item / 16 * 16 + item % 4 / Step::kHeldCols * 8 + Step::line();
      const i64 col = place.col + work.left + item / 4 % 4 * Step::kCols + Step::col(item % 4);
      if (row >= shape.m || col >= shape.n) continue;
      float& target = c[row * shape.c.line_stride + col];
      target = work.sums[item / 16][item / 4 % 4][item % 4] + (shape.accumulates ? target : 0.0f);
    }
  }
};

}  // namespace judge
