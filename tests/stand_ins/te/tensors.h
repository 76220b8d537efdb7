// The tensors, errors and launches of a stand-in for libtransformer_engine.so. MINOR is its release, 2.MINOR, and ROCM
// makes it a ROCm build.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef ROCM
using Stream = struct ihipStream_t*;
#define RUNTIME(name) hip##name
#else
using Stream = struct CUstream_st*;
#define RUNTIME(name) cuda##name
#endif

extern "C" int RUNTIME(LaunchHostFunc)(Stream, void (*)(void*), void*);

#define THROW(text) throw std::runtime_error(std::string(__FILE__ ":1 in function ") + __func__ + ": " + text)
#define CHECK(condition) \
  if (!(condition)) THROW("Assertion failed: " #condition ". ")

using Shape = std::vector<size_t>;
enum Type { Byte = 0, Int32 = 2, Int64 = 3, F32 = 4, Bf16 = 6, E4m3 = 7, E8m0 = 9 };
enum Mode { PerTensor, Mxfp8, Block1d };

#ifdef ROCM
constexpr int fp8_bias = 8, fp8_last = 0x7F;
#else
constexpr int fp8_bias = 7, fp8_last = 0x7E;
#endif

inline float fp8_value(int code) {
  const int exponent = code >> 3 & 15, fraction = code & 7;
  return (code & 0x80 ? -1 : 1) * std::ldexp(exponent ? 8 + fraction : 2 * fraction, exponent - fp8_bias - 3);
}

// For finite values that do not round to zero.
inline uint8_t fp8_code(float value) {
  int code = 0;
  for (; code < fp8_last; code++) {
    const float middle = (fp8_value(code) + fp8_value(code + 1)) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return code | (value < 0) << 7;
}

// NVTEBasicTensor.
struct Buffer {
  void* address = nullptr;
  Type type = F32;
  size_t sizes[15] = {};
  size_t dimensions = MINOR >= 11;

  explicit operator bool() const { return address; }
  Shape shape() const { return {sizes, sizes + dimensions}; }
  size_t size() const {
    size_t product = 1;
    for (size_t size : shape()) product *= size;
    return product;
  }

  void describe(Type wanted, const Shape& shape) {
    type = wanted, dimensions = shape.size();
    std::copy(shape.begin(), shape.end(), sizes);
  }

  template <typename T>
  T& at(size_t index) const {
    return static_cast<T*>(address)[index];
  }

  float operator[](size_t index) const {
    if (type == Bf16) return __builtin_bit_cast(float, uint32_t{at<uint16_t>(index)} << 16);
    return type == E4m3 ? fp8_value(at<uint8_t>(index)) : type == Int32 ? at<int>(index) : at<float>(index);
  }

  void set(size_t index, float value) const {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    if (type == Bf16) at<uint16_t>(index) = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    if (type == E4m3) at<uint8_t>(index) = fp8_code(value);
    if (type == E8m0) at<uint8_t>(index) = bits >> 23;
    if (type == F32) at<float>(index) = value;
  }
};

// The parts are in the order of NVTETensorParam.
struct Tensor {
  Buffer data, column_data, scale, amax, scale_inv, column_scale_inv, column_amax;
  Mode mode = PerTensor;
  bool live = false;
};

// As in the library, a handle is an index from 1 into a pool of a fixed size.
using Handle = void*;
inline Tensor pool[64];

inline Tensor& tensor(Handle handle) {
  const size_t index = reinterpret_cast<size_t>(handle) - 1;
  if (index >= std::size(pool) || !pool[index].live) THROW("Invalid tensor.");
  return pool[index];
}

inline Buffer data(Handle handle) { return tensor(handle).data; }

// A graph may run the work later, when the handles are gone, so it must hold copies of the buffers.
inline void launch(Stream stream, std::function<void()> work) {
  using Work = decltype(work);
  const auto run = [](void* work) { (*static_cast<Work*>(work))(); };
  if (RUNTIME(LaunchHostFunc)(stream, run, new Work(work))) THROW("CUDA Error: invalid resource handle");
}

// Each attribute's bytes.
struct Config {
  uint64_t attributes[8] = {};

  template <typename T>
  T get(int attribute) const {
    T value;
    return std::memcpy(&value, &attributes[attribute], sizeof value), value;
  }
};
