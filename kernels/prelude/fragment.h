// A 16x16 matrix that is spread over the lanes of a warp, as the matrix cores want it.
//
// Operands and sums have one layout, so that a product can feed the next without passing through memory.
// A lane holds kItems places of each of kLines lines. Only `line` and `place` know which.
#pragma once
#include "prelude/prelude.h"

constexpr int kFragment = 16;

struct FragmentLayout {
  // The lanes that hold one fragment together.
  static constexpr int kLanes = Step::kLanes;
  static constexpr int kLines = Step::kHeldRows, kItems = 4;
  // This many items in a row, from an item that it divides, are neighbours in their line.
  static constexpr int kNeighbours = Step::kHeldCols;

  static TE_INLINE int line(int index) { return Step::line() + 8 * index; }
  static TE_INLINE int place(int item) { return Step::col(item) + item / kNeighbours * Step::kCols; }

  // Joins a value over the lanes that share this lane's lines.
  template <class Op>
  static TE_INLINE float along_line(float value TE_CALLER) {
    value = Op::join(value, shuffle_xor(value, 2 * Step::kPartStride TE_FOR_CALLER));
    return Op::join(value, shuffle_xor(value, Step::kPartStride TE_FOR_CALLER));
  }
};

template <class T>
struct Fragment {
  Pack<T, FragmentLayout::kItems> line[FragmentLayout::kLines];

  // From the 16x16 elements at `corner`, whose lines are `stride` apart. Both are aligned for kNeighbours elements.
  static TE_INLINE Fragment load(const T* corner, int stride) {
    using Run = Pack<T, FragmentLayout::kNeighbours>;
    Fragment fragment;
    TE_UNROLL
    for (int i = 0; i < FragmentLayout::kLines; ++i) {
      TE_UNROLL
      for (int item = 0; item < FragmentLayout::kItems; item += FragmentLayout::kNeighbours) {
        *reinterpret_cast<Run*>(&fragment.line[i].item[item]) =
            *reinterpret_cast<const Run*>(corner + FragmentLayout::line(i) * stride + FragmentLayout::place(item));
      }
    }
    return fragment;
  }

  // The same with lines and places exchanged: it is the places that are `stride` apart.
  static TE_INLINE Fragment load_transposed(const T* corner, int stride) {
    Fragment fragment;
    TE_UNROLL
    for (int i = 0; i < FragmentLayout::kLines; ++i) {
      TE_UNROLL
      for (int item = 0; item < FragmentLayout::kItems; ++item) {
        fragment.line[i].item[item] = corner[FragmentLayout::place(item) * stride + FragmentLayout::line(i)];
      }
    }
    return fragment;
  }
};

// In f32.
struct FragmentSums {
  float at[FragmentLayout::kLines][FragmentLayout::kItems];

  template <class T>
  TE_INLINE Fragment<T> narrowed() const {
    Fragment<T> fragment;
    TE_UNROLL
    for (int i = 0; i < FragmentLayout::kLines; ++i) fragment.line[i] = narrow<T>(at[i]);
    return fragment;
  }
};

// The fragments of each operand that one step takes: two of an 8-bit type, and one of a 16-bit type.
template <class T>
constexpr int kStepFragments = 2 / sizeof(T);

// Whether `multiply_add` takes this FP8 type. It always takes f16 and bf16.
template <class T>
constexpr bool kHasFp8Fragments = kHasFp8Step<T>;

// sums[i][j] += the sum over k of a[i][k] * b[j][k], where i and j count lines. Every lane of the warp must take part.
template <class T>
TE_INLINE void multiply_add(FragmentSums& sums, const Fragment<T> (&a)[kStepFragments<T>],
                            const Fragment<T> (&b)[kStepFragments<T>] TE_CALLER) {
  // A step adds up all its places, so any order of them will do that both operands share.
  const auto word = [](const Fragment<T>(&operand)[kStepFragments<T>], int index, int half) {
    return reinterpret_cast<const u32*>(&operand[sizeof(T) == 1 ? half : 0].line[index])[sizeof(T) == 1 ? 0 : half];
  };
  constexpr int kRows = Step::kHeldRows, kCols = Step::kHeldCols;
  u32 rows[2 * kRows];
  TE_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) rows[i] = word(a, i % kRows, i / kRows);
  TE_UNROLL
  for (int step = 0; step < kFragment / Step::kCols; ++step) {
    float c[4];
    TE_UNROLL
    for (int i = 0; i < 4; ++i) c[i] = sums.at[i / kCols][kCols * step + i % kCols];
    mma<T, T>(c, rows, {word(b, step, 0), word(b, step, 1)} TE_FOR_CALLER);
    TE_UNROLL
    for (int i = 0; i < 4; ++i) sums.at[i / kCols][kCols * step + i % kCols] = c[i];
  }
}

// Calls `visit(f, line, item)` for each number that this lane holds of N fragments.
template <int N, class Visit>
TE_INLINE void for_each_item(Visit visit) {
  TE_UNROLL
  for (int index = 0; index < N * FragmentLayout::kLines * FragmentLayout::kItems; ++index) {
    visit(index / (FragmentLayout::kLines * FragmentLayout::kItems),
          index / FragmentLayout::kItems % FragmentLayout::kLines, index % FragmentLayout::kItems);
  }
}
