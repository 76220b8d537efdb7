// A run as it lies in registers, in words. Unlike a Pack, which compilers take apart as soon as it is loaded, it costs
// no more registers than it has bytes, and nothing waits for its load before it is widened.
#pragma once

#include "prelude/prelude.h"

template <int kBytes>
struct Unsigned {
  using Type = u32;
};

template <>
struct Unsigned<2> {
  using Type = u16;
};

template <>
struct Unsigned<1> {
  using Type = u8;
};

template <class T>
struct alignas(Pack<T, kRun>) Run {
  using Code = typename Unsigned<sizeof(T)>::Type;
  static constexpr int kBits = 8 * sizeof(T), kPerWord = 32 / kBits;

  u32 word[kRun / kPerWord];

  TE_INLINE Code code(int i) const { return word[i / kPerWord] >> i % kPerWord * kBits; }

  // That element's bits must still be zero.
  TE_INLINE void set(int i, Code code) { word[i / kPerWord] |= static_cast<u32>(code) << i % kPerWord * kBits; }

  TE_INLINE float value(int i) const {
    if constexpr (kSame<T, f32>) {
      return __uint_as_float(word[i]);
    } else if constexpr (kSame<T, bf16>) {
      return __uint_as_float(i % 2 ? word[i / 2] & 0xffff0000u : word[i / 2] << 16);
    } else {
      return T{code(i)}.to_float();
    }
  }

  TE_INLINE void widen(float (&values)[kRun]) const {
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = value(i);
  }

  static TE_INLINE Run from(const float (&values)[kRun]) {
    Run run{};
    TE_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if constexpr (kSame<T, f32>) {
        run.word[i] = __float_as_uint(values[i]);
      } else if (i % 2 == 0) {
        run.word[i / kPerWord] |= pair_of<T>(values[i], values[i + 1]) << i % kPerWord * kBits;
      }
    }
    return run;
  }
};

// Stands for the count of a run that is known to be complete and aligned, and so needs no check.
struct Whole {
  TE_INLINE constexpr operator int() const { return kRun; }
};

// Whether each run is aligned that starts at `col` or a multiple of kRun after it.
template <class T>
TE_INLINE bool has_aligned_runs(Matrix<T> matrix, i64 col = 0) {
  return (reinterpret_cast<u64>(matrix.data) | (matrix.stride | col) * sizeof(T)) % alignof(Run<T>) == 0;
}

template <class T>
TE_INLINE Run<T> load_run(const T* source, Whole) {
  return *reinterpret_cast<const Run<T>*>(source);
}

// Reads the first `count` elements, and gives zero bits for the rest.
template <class T>
TE_INLINE Run<T> load_run(const T* source, i64 count) {
  if (count >= kRun && is_aligned_for<Run<T>>(source)) return load_run(source, Whole{});
  Run<T> run{};
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (i < count) run.set(i, reinterpret_cast<const typename Run<T>::Code*>(source)[i]);
  }
  return run;
}

template <class T>
TE_INLINE void store_run(T* target, const Run<T>& run, Whole) {
  *reinterpret_cast<Run<T>*>(target) = run;
}

// Writes the first `count` elements.
template <class T>
TE_INLINE void store_run(T* target, const Run<T>& run, i64 count) {
  if (count >= kRun && is_aligned_for<Run<T>>(target)) return store_whole(reinterpret_cast<Run<T>*>(target), run);
  TE_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (i < count) reinterpret_cast<typename Run<T>::Code*>(target)[i] = run.code(i);
  }
}

// Asks the GPU's outer cache for whole runs that will be loaded soon, where one instruction can do that.
template <class T>
TE_INLINE void prefetch([[maybe_unused]] const T* first, [[maybe_unused]] u32 count) {
#ifdef TE_NATIVE_PREFETCH
  native_prefetch(first, count * sizeof(T));
#endif
}
