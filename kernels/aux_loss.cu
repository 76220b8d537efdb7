// The router's auxiliary loss. Each tile leaves a partial sum, and one block adds them up in a fixed order.
#include "common/rows.h"
#include "common/tiles.h"

constexpr Geometry kAuxLossTile{Tiling::kThreads, Tiling::kRows, Tiling::kCols};

struct ExpertLoads {
  const int* tokens_per_expert;
  i64 tokens, experts;

  // Calls `visit(token, expert, loads)` for each of this thread's runs in the block's tile.
  template <class F>
  TE_INLINE void for_each_run(F visit) const {
    const Corner corner = block_corner(experts, Tiling::kRows, Tiling::kCols);
    const i64 expert = corner.col + Tiling::col();
    if (expert >= experts) return;
    const Pack<int, kRun> loads = load_pack<kRun>(tokens_per_expert + expert, experts - expert);
    for (int row = Tiling::first_row(); row < Tiling::kRows && corner.row + row < tokens; row += Tiling::kBands) {
      visit(corner.row + row, expert, loads);
    }
  }
};

template <class T>
struct AuxLossTiles {
  static constexpr Geometry geometry = kAuxLossTile;

  struct Args {
    ExpertLoads loads;
    Matrix<const T> probs;
    float* partial_sums;
  };

  static TE_INLINE void run(const Args& args) {
    float sum = 0.0f;
    args.loads.for_each_run([&](i64 token, i64 expert, const Pack<int, kRun>& loads) {
      float probs[kRun];
      load(probs, args.probs.at(token, expert), args.loads.experts - expert);
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) sum += probs[i] * loads.item[i];
    });
    sum = group_reduce<Add, Tiling::kThreads>(sum);
    if (threadIdx.x == 0) args.partial_sums[blockIdx.x] = sum;
  }
};

template <class T>
struct AuxLossTotal {
  static constexpr Geometry geometry{kRowThreads};

  struct Args {
    const float* partial_sums;
    T* loss;
    i64 tiles;
    float factor;
  };

  static TE_INLINE void run(const Args& args) {
    const float sum = block_sum(args.partial_sums, args.tiles);
    if (threadIdx.x == 0) *args.loss = T::from(sum * args.factor);
  }
};

template <class T>
struct AuxLossGradient {
  static constexpr Geometry geometry = kAuxLossTile;

  struct Args {
    ExpertLoads loads;
    const T* dloss;
    Matrix<T> dprobs;
    float factor;
  };

  static TE_INLINE void run(const Args& args) {
    const float factor = args.factor * args.dloss->to_float();
    args.loads.for_each_run([&](i64 token, i64 expert, const Pack<int, kRun>& loads) {
      float gradient[kRun];
      TE_UNROLL
      for (int i = 0; i < kRun; ++i) gradient[i] = factor * loads.item[i];
      store(args.dprobs.at(token, expert), gradient, args.loads.experts - expert);
    });
  }
};
