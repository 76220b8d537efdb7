// A libtransformer_engine.so that computes a few ops on the host. They were picked to take every kind of argument, and
// every signature that differs between releases.
#include <cstdlib>

#include "attention.h"
#include "casts.h"
#include "tensors.h"

struct Product {
  Buffer a, b, d, bias;
  bool trans_a, trans_b;
  float alpha, beta;

  // Column-major flags on row-major tensors: d is [n, m].
  void operator()() const {
    const size_t m = a.sizes[!trans_a], k = a.sizes[trans_a], n = b.sizes[trans_b];
    for (size_t at = 0; at < n * m; at++) {
      const size_t j = at / m, i = at % m;
      double sum = 0;
      for (size_t l = 0; l < k; l++)
        sum += double{a[trans_a ? i * k + l : l * m + i]} * b[trans_b ? l * n + j : j * k + l];
      d.set(at, alpha * sum + (beta ? beta * d[at] : 0) + (bias ? bias[i] : 0));
    }
  }
};

// It has C++ linkage, as in the library.
void nvte_unpermute(Handle input, Handle output, Handle row_map, Handle probs, int tokens, int top_k, int cols,
                    Stream stream) {
  launch(stream, [=, x = data(input), y = data(output), map = data(row_map), weights = data(probs)] {
    for (int at = 0; at < tokens * cols; at++) {
      double sum = 0;
      for (int token = at / cols, slot = 0; slot < top_k; slot++) {
        const int row = map.at<int>(slot * tokens + token);
        if (row >= 0) sum += double{x[row * cols + at % cols]} * (weights ? weights[token * top_k + slot] : 1);
      }
      y.set(at, sum);
    }
  });
}

extern "C" {
#ifdef ROCM
bool nvte_uses_fp8_fnuz() { return true; }
#endif

Handle nvte_create_tensor(Mode mode) {
  Tensor* free = std::find_if(std::begin(pool), std::end(pool), [](const Tensor& tensor) { return !tensor.live; });
  if (free == std::end(pool)) throw std::bad_alloc();
  *free = Tensor(), free->mode = mode, free->live = true;
  return reinterpret_cast<Handle>(free - pool + 1);
}

void nvte_destroy_tensor(Handle handle) { tensor(handle).live = false; }
void nvte_set_tensor_param(Handle* handle, int part, const Buffer* buffer) { (&tensor(*handle).data)[part] = *buffer; }
Buffer nvte_get_tensor_param(Handle handle, int part) { return (&tensor(handle).data)[part]; }

Config* nvte_create_quantization_config() { return new Config; }
void nvte_destroy_quantization_config(Config* config) { delete config; }
void nvte_set_quantization_config_attribute(Config* config, int attribute, const void* value, size_t bytes) {
  std::memcpy(&config->attributes[attribute], value, bytes);
}

// It goes wrong in the way that STAND_IN_FAULT names.
#if MINOR >= 99
void nvte_transpose(Stream stream, Handle output, Handle input) {
#else
void nvte_transpose(Handle input, Handle output, Stream stream) {
#endif
  const std::string fault = std::getenv("STAND_IN_FAULT") ? std::getenv("STAND_IN_FAULT") : "";
  CHECK(fault != "refusal");
  if (fault == "error") THROW("CUDA Error: invalid configuration argument");
  if (fault == "compiler") THROW("NVRTC Error: NVRTC_ERROR_COMPILATION");
  if (fault == "integer") throw 7;
  if (fault == "abort") std::abort();
  if (fault == "unchecked") RUNTIME(LaunchHostFunc)(nullptr, nullptr, nullptr);
  if (fault == "kernel") RUNTIME(LaunchHostFunc)(stream, nullptr, nullptr);
  launch(stream, [=, x = data(input), y = data(output)] {
    for (size_t at = 0; at < x.size(); at++) y.set(at % x.sizes[1] * x.sizes[0] + at / x.sizes[1], x[at]);
    if (fault == "overrun") y.set(x.size(), 1);
  });
}

void nvte_rmsnorm_fwd(Handle input, Handle weights, float eps, Handle output, Handle statistics, Handle workspace,
                      int multiprocessors, bool zero_centered, Stream stream) {
  CHECK(multiprocessors > 0 && multiprocessors < 1000);
  const Shape needed = {size_t(multiprocessors), data(input).sizes[0]};
  if (!data(workspace)) return tensor(workspace).data.describe(F32, needed);
  CHECK(data(workspace).shape() == needed);
  launch(stream, [=, x = data(input), gamma = data(weights), y = data(output), rsigma = data(statistics),
                  scratch = data(workspace)] {
    scratch.set(scratch.size() - 1, 0);
    for (size_t row = 0, cols = x.sizes[1]; row < x.sizes[0]; row++) {
      double squares = 0;
      for (size_t col = 0; col < cols; col++) squares += std::pow(x[row * cols + col], 2);
      rsigma.set(row, 1 / std::sqrt(squares / cols + eps));
      for (size_t col = 0; col < cols; col++) {
        y.set(row * cols + col, x[row * cols + col] * rsigma[row] * (gamma[col] + zero_centered));
      }
    }
  });
}

// Like the library's, it leaves out the rows that do not fill a block of four.
void nvte_scaled_softmax_backward(Handle upstream, Handle saved, Handle output, float scale, Stream stream) {
  launch(stream, [=, dy = data(upstream), y = data(saved), dx = data(output)] {
    const size_t cols = y.sizes[3];
    for (size_t start = 0; start < y.size() / cols / 4 * 4 * cols; start += cols) {
      double along = 0;
      for (size_t at = start; at < start + cols; at++) along += double{dy[at]} * y[at];
      for (size_t at = start; at < start + cols; at++) dx.set(at, scale * y[at] * (dy[at] - along));
    }
  });
}

void nvte_fused_rope_backward(Handle upstream, Handle, Handle freqs,
#if MINOR >= 10
                              Handle,
#endif
                              Handle output, int format, bool interleaved, int ranks, int, int seq, int batch,
                              int heads, int dim, int rotary, int seq_stride, int batch_stride, int head_stride,
                              int stride, Stream stream) {
  CHECK(interleaved && ranks == 1 && stride == 1 && head_stride == dim);
  CHECK((format == 0 ? batch_stride : seq_stride) == heads * dim);
  launch(stream, [=, dy = data(upstream), angles = data(freqs), dx = data(output)] {
    for (int at = 0; at < seq * batch * heads * dim; at++) {
      const int channel = at % dim, angle = at / seq_stride % seq * rotary + channel;
      const auto turned = [&] {
        return dy[at] * std::cos(double{angles[angle]}) +
               (at % 2 ? -1 : 1) * dy[at ^ 1] * std::sin(double{angles[angle ^ 1]});
      };
      dx.set(at, channel < rotary ? turned() : dy[at]);
    }
  });
}

void nvte_multi_tensor_scale_cuda(int, Handle, Handle** lists, size_t count, size_t tensors, float scale,
#if MINOR < 7
                                  int,
#endif
                                  Stream stream) {
  CHECK(count == 2);
  for (size_t index = 0; index < tensors; index++) {
    launch(stream, [=, x = data(lists[0][index]), y = data(lists[1][index])] {
      for (size_t at = 0; at < x.size(); at++) y.set(at, x[at] * scale);
    });
  }
}

#if MINOR >= 8
Config* nvte_create_matmul_config() { return new Config; }
void nvte_destroy_matmul_config(Config* config) { delete config; }
void nvte_set_matmul_config_attribute(Config* config, int attribute, const void* value, size_t bytes) {
  std::memcpy(&config->attributes[attribute], value, bytes);
}

void nvte_cublas_gemm_v2(int trans_a, int trans_b, const float* alpha, Handle a, Handle b, const float* beta, Handle c,
                         Handle d, Handle workspace, Config* config, Stream stream) {
  CHECK(c == d && data(workspace));
  const Buffer bias = config->get<Handle>(0) ? data(config->get<Handle>(0)) : Buffer();
  launch(stream, Product{data(a), data(b), data(d), bias, trans_a != 0, trans_b != 0, *alpha, *beta});
}
#define LIST_OF_PRODUCTS nvte_multi_tensor_gemm
#else
#define LIST_OF_PRODUCTS nvte_multi_stream_cublas_gemm
#endif

void nvte_cublas_gemm(Handle a, Handle b, Handle d, Handle bias, Handle aux, bool trans_a, bool trans_b, bool gradient,
                      Handle workspace, bool accumulate, bool, int, Stream stream) {
  CHECK(!data(aux) && !gradient && data(workspace));
  launch(stream, Product{data(a), data(b), data(d), data(bias), trans_a, trans_b, 1, float(accumulate)});
}

void LIST_OF_PRODUCTS(Handle* a, Handle* b, Handle* d, Handle* bias, Handle* aux, int count, bool trans_a, bool trans_b,
                      bool gradient, Handle* workspaces, bool accumulate, bool split, int multiprocessors,
                      Stream stream) {
  for (int i = 0; i < count; i++) {
    nvte_cublas_gemm(a[i], b[i], d[i], bias[i], aux[i], trans_a, trans_b, gradient, workspaces[i % 4], accumulate,
                     split, multiprocessors, stream);
  }
}
}
