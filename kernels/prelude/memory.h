// Matrices with a row stride, and runs of elements that move 16 bytes at a time.
#pragma once

// An absent tensor has a null `data`.
template <class T>
struct Matrix {
  T* data;
  i64 stride;

  TE_INLINE T* at(i64 row, i64 col) const { return data + row * stride + col; }
};

TE_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// The corner of this block's tile. Grids are one-dimensional, because only x has room for any matrix.
struct Corner {
  i64 row, col;
};

TE_INLINE Corner block_corner(i64 cols, int tile_rows, int tile_cols) {
  const u32 across = cols > 0 ? ceil_div(cols, tile_cols) : 1;
  return {static_cast<i64>(blockIdx.x / across) * tile_rows, static_cast<i64>(blockIdx.x % across) * tile_cols};
}

// N neighbouring elements, aligned for the widest access that fits them.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T item[N];
};

template <class P>
TE_INLINE bool is_aligned_for(const void* address) {
  return reinterpret_cast<u64>(address) % alignof(P) == 0;
}

// Reads the first `count` of N elements, and gives zero bits for the rest.
template <int N, class T>
TE_INLINE Pack<T, N> load_pack(const T* source, i64 count) {
  if (count >= N && is_aligned_for<Pack<T, N>>(source)) return *reinterpret_cast<const Pack<T, N>*>(source);
  Pack<T, N> pack;
  TE_UNROLL
  for (int i = 0; i < N; ++i) pack.item[i] = i < count ? source[i] : T{};
  return pack;
}

// Stores a pack or a run in as few accesses as it can. Beside a path that stores single elements, NVRTC takes a plain
// assignment apart.
template <class P>
TE_INLINE void store_whole(P* target, const P& whole) {
#ifdef TE_TARGET_CUDA
  if constexpr (alignof(P) == 16) {
    u32 words[sizeof(P) / 4];
    memcpy(words, &whole, sizeof(P));
    TE_UNROLL
    for (int i = 0; i < sizeof(P) / 4; i += 4) {
      asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<u32*>(target) + i), "r"(words[i]),
                   "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                   : "memory");
    }
    return;
  }
#endif
  *target = whole;
}

// Writes the first `count` of N elements.
template <class T, int N>
TE_INLINE void store_pack(T* target, const Pack<T, N>& pack, i64 count) {
  if (count >= N && is_aligned_for<Pack<T, N>>(target)) return store_whole(reinterpret_cast<Pack<T, N>*>(target), pack);
  TE_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) target[i] = pack.item[i];
  }
}

// The elements that a thread works on at once: 16 bytes of a 16-bit type.
constexpr int kRun = 8;

template <class T, int N>
TE_INLINE void load(float (&values)[N], const T* source, i64 count) {
  const Pack<T, N> pack = load_pack<N>(source, count);
  TE_UNROLL
  for (int i = 0; i < N; ++i) values[i] = pack.item[i].to_float();
}

template <class T, int N>
TE_INLINE Pack<T, N> narrow(const float (&values)[N]) {
  Pack<T, N> pack;
  TE_UNROLL
  for (int i = 0; i < N; ++i) pack.item[i] = T::from(values[i]);
  return pack;
}

template <class T, int N>
TE_INLINE void store(T* target, const float (&values)[N], i64 count) {
  store_pack(target, narrow<T>(values), count);
}

// The same by place in a matrix, which also serves E2M1, whose elements have no address of their own.
template <class T, int N>
TE_INLINE void load(float (&values)[N], Matrix<const T> source, i64 row, i64 col, i64 count) {
  if constexpr (kSame<T, e2m1>) {
    const Pack<e2m1, N / 2> pack = load_pack<N / 2>(source.data + (row * source.stride + col) / 2, count / 2);
    TE_UNROLL
    for (int i = 0; i < N; ++i) values[i] = e2m1::decode(pack.item[i / 2].pair >> i % 2 * 4);
  } else {
    load(values, source.at(row, col), count);
  }
}

template <class T, int N>
TE_INLINE void store(Matrix<T> target, i64 row, i64 col, const float (&values)[N], i64 count) {
  if constexpr (kSame<T, e2m1>) {
    Pack<e2m1, N / 2> pack;
    TE_UNROLL
    for (int i = 0; i < N / 2; ++i)
      pack.item[i].pair = e2m1::encode(values[2 * i]) | e2m1::encode(values[2 * i + 1]) << 4;
    store_pack(target.data + (row * target.stride + col) / 2, pack, count / 2);
  } else {
    store(target.at(row, col), values, count);
  }
}
