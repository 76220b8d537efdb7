// A 16x16 matrix that is spread over the lanes of a warp, as the matrix cores want it.
//
// Operands and sums have one layout, so that a product can feed the next without passing through memory.
// A lane holds kItems places of each of kLines lines. Only `line` and `place` know which.
#pragma once
#include "prelude/prelude.h"

constexpr int kFragment = 16;

struct FragmentLayout {
  // The lanes that hold one fragment together.
  static constexpr int kLanes = 32;
  static constexpr int kLines = 2, kItems = 4;
  // This many items in a row, from an item that it divides, are neighbours in their line.
  static constexpr int kNeighbours = 2;

  static TE_INLINE int line(int index) { return threadIdx.x % kLanes / 4 + 8 * index; }
  static TE_INLINE int place(int item) { return threadIdx.x % 4 * 2 + item % 2 + item / 2 * 8; }

  // Joins a value over the lanes that share this lane's lines.
  template <class Op>
  static TE_INLINE float along_line(float value) {
    return warp_reduce<Op, 4>(value);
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
#ifdef TE_HAS_FP8
template <class T>
constexpr bool kHasFp8Fragments = kSame<T, e4m3fn> || kSame<T, e5m2ocp>;
#else
template <class T>
constexpr bool kHasFp8Fragments = false;
#endif

// sums[i][j] += the sum over k of a[i][k] * b[j][k], where i and j count lines. Every lane of the warp must take part.
template <class T>
TE_INLINE void multiply_add(FragmentSums& sums, const Fragment<T> (&a)[kStepFragments<T>],
                            const Fragment<T> (&b)[kStepFragments<T>]) {
  // A step adds up all its places, so any order of them will do that both operands share.
  const auto word = [](const Fragment<T>(&operand)[kStepFragments<T>], int line, int half) {
    return reinterpret_cast<const u32*>(&operand[sizeof(T) == 1 ? half : 0].line[line])[sizeof(T) == 1 ? 0 : half];
  };
  const u32 rows[4] = {word(a, 0, 0), word(a, 1, 0), word(a, 0, 1), word(a, 1, 1)};
  TE_UNROLL
  for (int half = 0; half < 2; ++half) {
    float c[4] = {sums.at[0][2 * half], sums.at[0][2 * half + 1], sums.at[1][2 * half], sums.at[1][2 * half + 1]};
    mma<T, T>(c, rows, {word(b, half, 0), word(b, half, 1)});
    TE_UNROLL
    for (int i = 0; i < 4; ++i) sums.at[i / 2][2 * half + i % 2] = c[i];
  }
}
