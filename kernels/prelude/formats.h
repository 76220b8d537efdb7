// Element types. Each has `T::from(float)`, which rounds to nearest even, and `to_float()`.
#pragma once

constexpr float kFloatMax = 3.402823466e38f;
constexpr u32 kFloatInfinityBits = 0x7f800000u;

TE_INLINE bool is_finite(float x) { return fabsf(x) <= kFloatMax; }

// Rounds a non-negative f32 to a narrower format's exponent and fraction fields. The result may be
// past that format's largest code, which is for the caller to handle.
template <int kFractionBits, int kBias>
TE_INLINE u32 round_fields(u32 magnitude) {
  constexpr int kDropped = 23 - kFractionBits;
  constexpr u32 kRebias = (127u - kBias) << 23;
  if (magnitude < kRebias + (1u << 23)) {
    // Subnormal: an f32 addition rounds at exactly the right bit.
    const float shifter = __uint_as_float(kRebias + ((kDropped + 1u) << 23));
    return __float_as_uint(__uint_as_float(magnitude) + shifter) - __float_as_uint(shifter);
  }
  const u32 odd = (magnitude >> kDropped) & 1;
  return (magnitude - kRebias + (1u << (kDropped - 1)) - 1 + odd) >> kDropped;
}

// The value of such fields, read as a finite number.
template <int kFractionBits, int kBias>
TE_INLINE float widen_fields(u32 fields) {
  const u32 bits = (fields << (23 - kFractionBits)) + ((127u - kBias) << 23);
  if (fields >> kFractionBits) return __uint_as_float(bits);
  return __uint_as_float(bits + (1u << 23)) - __uint_as_float((128u - kBias) << 23);
}

struct f32 {
  static constexpr float kMax = kFloatMax;

  float value;

  static TE_INLINE f32 from(float x) { return {x}; }
  TE_INLINE float to_float() const { return value; }
};

struct bf16 {
  static constexpr float kMax = 0x1.fep127f;

  u16 code;

  static TE_INLINE bf16 from(float x) {
#ifdef TE_NATIVE_BF16
    return {native_to_bf16(x)};
#else
    const u32 bits = __float_as_uint(x);
    return {static_cast<u16>(x != x ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
#endif
  }
  TE_INLINE float to_float() const { return __uint_as_float(static_cast<u32>(code) << 16); }
};

struct f16 {
  static constexpr float kMax = 65504.0f;

  u16 code;

#ifdef TE_NATIVE_F16
  static TE_INLINE f16 from(float x) { return {native_to_f16(x)}; }
  TE_INLINE float to_float() const { return native_from_f16(code); }
#else
  static TE_INLINE f16 from(float x) {
    if (x != x) return {0x7fff};
    const u32 fields = round_fields<10, 15>(__float_as_uint(fabsf(x)));
    return {static_cast<u16>((__float_as_uint(x) >> 31 << 15) | (fields < 0x7c00 ? fields : 0x7c00))};
  }
  TE_INLINE float to_float() const {
    const u32 fields = code & 0x7fff;
    const float size =
        fields < 0x7c00 ? widen_fields<10, 15>(fields) : __uint_as_float(kFloatInfinityBits | fields << 13);
    return code >> 15 ? -size : size;
  }
#endif
};

// Casts saturate, infinities too, and keep NaN. FNUZ has no -0, and uses that code for its one NaN.
template <int kFractionBits, bool kFnuz>
struct Fp8 {
  static constexpr bool kE4m3 = kFractionBits == 3;
  static constexpr int kBias = (kE4m3 ? 7 : 15) + kFnuz;
  static constexpr u32 kMaxCode = kFnuz ? 0x7f : kE4m3 ? 0x7e : 0x7b;
  static constexpr float kMax = !kE4m3 ? 57344.0f : kFnuz ? 240.0f : 448.0f;

  u8 code;

  static TE_INLINE Fp8 from(float x) {
#ifdef TE_NATIVE_OCP_FP8
    if constexpr (!kFnuz) return {static_cast<u8>(kE4m3 ? native_to_e4m3_pair(x, x) : native_to_e5m2_pair(x, x))};
#endif
    if (x != x) return {kFnuz ? 0x80 : 0x7f};
    const u32 fields = round_fields<kFractionBits, kBias>(__float_as_uint(fabsf(x)));
    const u32 sign = kFnuz && fields == 0 ? 0 : __float_as_uint(x) >> 31 << 7;
    return {static_cast<u8>(sign | (fields < kMaxCode ? fields : kMaxCode))};
  }

  TE_INLINE float to_float() const {
    const u32 fields = code & 0x7f;
    float size = widen_fields<kFractionBits, kBias>(fields);
    if (kFnuz ? code == 0x80 : fields > kMaxCode) {
      const bool infinite = !kFnuz && !kE4m3 && fields == 0x7c;
      size = __uint_as_float(infinite ? kFloatInfinityBits : 0x7fffffffu);
    }
    return code >> 7 ? -size : size;
  }
};

using e4m3fn = Fp8<3, false>;
using e5m2ocp = Fp8<2, false>;
using e4m3fnuz = Fp8<3, true>;
using e5m2fnuz = Fp8<2, true>;

// A scale that is a power of two, from 2^-127 up.
struct e8m0 {
  u8 code;

  // Rounds up, and keeps to the finite codes.
  static TE_INLINE e8m0 at_least(float x) {
    const u32 bits = __float_as_uint(x), exponent = (bits + 0x7fffff) >> 23;
    return {static_cast<u8>(bits <= 0x400000 ? 0 : exponent < 254 ? exponent : 254)};
  }
  TE_INLINE float to_float() const {
    return __uint_as_float(code == 0 ? 0x400000 : code == 255 ? 0x7fffffff : code << 23);
  }
  TE_INLINE e8m0 inverse() const { return {static_cast<u8>(254 - code)}; }
};

// Two 4-bit elements, the first in the low half. Casts saturate, and turn NaN into 6.
struct e2m1 {
  static constexpr float kMax = 6.0f;

  u8 pair;

  static TE_INLINE u32 encode(float x) {
    const u32 fields = round_fields<1, 1>(__float_as_uint(fminf(fabsf(x), kMax)));
    return x != x ? fields : fields | __float_as_uint(x) >> 31 << 3;
  }
  static TE_INLINE float decode(u32 code) {
    return code & 8 ? -widen_fields<1, 1>(code & 7) : widen_fields<1, 1>(code & 7);
  }
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
TE_INLINE auto either(A first, B second) {
  if constexpr (kFirst) {
    return first;
  } else {
    return second;
  }
}

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Either = typename Choice<kFirst, A, B>::Type;

// The codes of two values in an 8- or 16-bit type, side by side. NVIDIA converts both in one instruction.
template <class T>
TE_INLINE u32 pair_of(float low, float high) {
#ifdef TE_NATIVE_16_BIT_PAIRS
  if constexpr (kSame<T, bf16>) return native_to_bf16_pair(low, high);
  if constexpr (kSame<T, f16>) return native_to_f16_pair(low, high);
#endif
#ifdef TE_NATIVE_OCP_FP8
  if constexpr (kSame<T, e4m3fn>) return native_to_e4m3_pair(low, high);
  if constexpr (kSame<T, e5m2ocp>) return native_to_e5m2_pair(low, high);
#endif
  return T::from(low).code | static_cast<u32>(T::from(high).code) << 8 * sizeof(T);
}
