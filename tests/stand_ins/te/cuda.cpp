// One sm90 GPU whose memory is the host's and whose kernels are host functions. It stands for the driver, the runtime
// and NVRTC at once, and compiles nothing.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

namespace {

using Work = std::vector<std::pair<void (*)(void*), void*>>;

constexpr int invalid_handle = 400, illegal_address = 700, forbidden_in_capture = 900;
int context, stream, fault, last_error;
Work* capture;

int wait() { return capture ? forbidden_in_capture : fault; }

}  // namespace

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0; }
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int, const char** text) { return *text = "a stand-in's error", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Host memory"), 0; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int multiprocessors = 16, compute_capability_major = 75;
  return *value = attribute == compute_capability_major ? 9 : attribute == multiprocessors ? 7 : 0, 0;
}

int cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &context, 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxGetCurrent(void** handle) { return *handle = &context, 0; }
int cuCtxSynchronize() { return wait(); }
int cuStreamCreate(void** handle, unsigned) { return *handle = &stream, 0; }
int cuStreamDestroy_v2(void*) { return 0; }
int cuStreamSynchronize(void*) { return wait(); }
int cuEventCreate(void** handle, unsigned) { return *handle = &stream, 0; }
int cuEventRecord(void*, void*) { return 0; }
int cuEventSynchronize(void*) { return wait(); }
int cuEventDestroy_v2(void*) { return 0; }

int cuMemAlloc_v2(void** address, size_t bytes) { return capture ? wait() : posix_memalign(address, 256, bytes); }
int cuMemFree_v2(void* address) { return std::free(address), 0; }
int cuMemHostAlloc(void** address, size_t bytes, unsigned) { return posix_memalign(address, 4096, bytes); }
int cuMemFreeHost(void* address) { return std::free(address), 0; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void*) { return std::memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void*) { return std::memcpy(to, from, bytes), 0; }

int cuStreamBeginCapture_v2(void*, int) { return capture = new Work, 0; }
int cuStreamEndCapture(void*, Work** graph) { return *graph = std::exchange(capture, nullptr), 0; }
int cuGraphInstantiateWithFlags(Work** executable, Work* graph, unsigned long long) { return *executable = graph, 0; }
int cuGraphExecDestroy(Work*) { return 0; }
int cuGraphDestroy(Work* graph) { return delete graph, 0; }

int cuGraphLaunch(Work* graph, void*) {
  for (auto [function, data] : *graph) function(data);
  return 0;
}

// A null function is a kernel that faults.
int cudaLaunchHostFunc(void* handle, void (*function)(void*), void* data) {
  if (handle != &stream) return last_error = invalid_handle;
  if (!function) return fault = illegal_address, 0;
  return capture ? void(capture->emplace_back(function, data)) : function(data), 0;
}

int cudaGetLastError() { return std::exchange(last_error, 0); }
const char* cudaGetErrorString(int) { return "invalid resource handle"; }
}
