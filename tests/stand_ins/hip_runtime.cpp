// A HIP runtime whose GPUs are the CPU. Preload it. It runs the code objects of hiprtc.cpp, which must lie beside it.
//
//   STAND_IN_GPUS   the GPUs, such as `gfx942:sramecc+:xnack-/64/65536,...`: target, warp and shared memory
//   STAND_IN_FAIL   `function=code`: that function always returns that error
//   STAND_IN_LOG    a file that gets a line for each call: the function, and the GPU's place in STAND_IN_GPUS
//
// It is strict where a real one is: work waits in the stream until somebody synchronizes, copies must lie within an
// allocation, and a capture records work and forbids waiting and allocating. Device memory is host memory, so a
// stand-in library can put its own work on the stream with hipLaunchHostFunc.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>

#include "fibers.h"

namespace {

enum Error {
  kSuccess = 0,
  kInvalidValue = 1,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kCaptureUnsupported = 900,
};

struct Gpu {
  size_t index;
  std::string target;
  unsigned warp, shared_bytes;
};

// The start of hipDeviceProp_tR0000.
struct Properties {
  char name[256];
  size_t total_memory, shared_bytes;
  int registers, warp, limits[10];
  size_t constant_memory;
  int major, minor, compute_units, others[14];
  char target[256];
};
static_assert(offsetof(Properties, target) == 396);

using Work = std::vector<std::function<void()>>;

std::vector<std::string> split(const char* text, char separator) {
  std::istringstream stream(text ? text : "");
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<Gpu> visible_gpus() {
  std::vector<Gpu> all, visible;
  for (const std::string& gpu : split(std::getenv("STAND_IN_GPUS"), ',')) {
    const auto fields = split(gpu.c_str(), '/');
    all.push_back({all.size(), fields[0], unsigned(std::stoi(fields[1])), unsigned(std::stoi(fields[2]))});
  }
  const char* mask = std::getenv("HIP_VISIBLE_DEVICES") ?: std::getenv("CUDA_VISIBLE_DEVICES");
  for (const std::string& entry : split(mask, ',')) {
    if (std::stoul(entry) >= all.size()) break;
    visible.push_back(all[std::stoul(entry)]);
  }
  return mask ? visible : all;
}

const std::vector<Gpu> gpus = visible_gpus();
size_t current = 0;
// The clock of events: each kernel takes a millisecond.
long launched = 0;
// By address, their sizes.
std::map<const char*, size_t> allocations;
// The one stream's work, whose address is its handle, and the graph that is being captured from it.
Work queued, *captured = nullptr;

int enter(const std::string& function) {
  if (const char* log = std::getenv("STAND_IN_LOG"); log && !gpus.empty()) {
    std::ofstream(log, std::ios::app) << function << ' ' << gpus[current].index << '\n';
  }
  const auto failure = split(std::getenv("STAND_IN_FAIL"), '=');
  return !failure.empty() && failure[0] == function ? std::stoi(failure[1]) : kSuccess;
}

#define ENTER() \
  if (const int error = enter(__func__)) return error

int enqueue(void* stream, std::function<void()> work) {
  if (stream != &queued) return kInvalidValue;
  return (captured ? *captured : queued).push_back(work), kSuccess;
}

int drain() {
  if (captured) return kCaptureUnsupported;
  for (const auto& work : queued) work();
  return queued.clear(), kSuccess;
}

bool on_device(const void* address, size_t bytes) {
  const char* start = static_cast<const char*>(address);
  auto found = allocations.upper_bound(start);
  return found != allocations.begin() && (--found, start + bytes <= found->first + found->second);
}

template <class T>
T* symbol(void* module, const char* name) {
  return reinterpret_cast<T*>(dlsym(module, name));
}

}  // namespace

extern "C" {
const char* hipGetErrorName(int error) {
  static const std::map<int, const char*> kNames = {{kInvalidValue, "hipErrorInvalidValue"},
                                                    {2, "hipErrorOutOfMemory"},
                                                    {kNoDevice, "hipErrorNoDevice"},
                                                    {kIllegalAddress, "hipErrorIllegalAddress"},
                                                    {kCaptureUnsupported, "hipErrorStreamCaptureUnsupported"}};
  return kNames.count(error) ? kNames.at(error) : "hipErrorUnknown";
}

int hipRuntimeGetVersion(int* version) { return *version = 60300001, kSuccess; }

int hipGetDeviceCount(int* count) {
  ENTER();
  return (*count = gpus.size()) ? kSuccess : kNoDevice;
}

int hipGetDeviceProperties(Properties* properties, int ordinal) {
  if (size_t(ordinal) >= gpus.size()) return kInvalidDevice;
  const Gpu& gpu = gpus[ordinal];
  const std::string processor = gpu.target.substr(0, gpu.target.find(':'));
  std::memset(properties, 0, 792);
  std::strcpy(properties->name, "Stand-in");
  std::strcpy(properties->target, gpu.target.c_str());
  properties->major = std::stoi(processor.substr(3, processor.size() - 5));
  properties->minor = processor[processor.size() - 2] - '0';
  properties->warp = gpu.warp, properties->shared_bytes = gpu.shared_bytes, properties->compute_units = 4;
  return kSuccess;
}

int hipSetDevice(int ordinal) {
  if (size_t(ordinal) >= gpus.size()) return kInvalidDevice;
  return current = ordinal, enter(__func__);
}

int hipStreamCreateWithFlags(void** stream, unsigned) {
  ENTER();
  return *stream = &queued, kSuccess;
}

int hipStreamSynchronize(void* stream) {
  ENTER();
  return stream == &queued ? drain() : kInvalidValue;
}

int hipDeviceSynchronize() {
  ENTER();
  return drain();
}

int hipMalloc(char** pointer, size_t bytes) {
  ENTER();
  if (captured) return kCaptureUnsupported;
  *pointer = static_cast<char*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  return allocations[*pointer] = bytes, kSuccess;
}

int hipMemGetInfo(size_t* free, size_t* total) {
  ENTER();
  return *free = *total = size_t{6} << 30, kSuccess;
}

int hipFree(char* pointer) {
  ENTER();
  if (const int error = drain()) return error;
  return allocations.erase(pointer) ? (std::free(pointer), kSuccess) : kInvalidValue;
}

int hipMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void* stream) {
  ENTER();
  if (on_device(to, bytes) != bool(kind & 1) || on_device(from, bytes) != bool(kind & 2)) return kInvalidValue;
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

int hipLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  return enqueue(stream, [=] { function(data); });
}

int hipModuleLoadData(void** module, const Elf64_Ehdr* image) {
  ENTER();
  if (captured) return kCaptureUnsupported;
  const ssize_t bytes = image->e_shoff + image->e_shnum * image->e_shentsize;
  const int file = memfd_create("code object", MFD_CLOEXEC);
  if (write(file, image, bytes) != bytes) return kInvalidImage;
  *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *module ? kSuccess : kInvalidImage;
}

// A module has one kernel, and stands for it.
int hipModuleGetFunction(void** function, void* module, const char* name) {
  return std::strncmp(name, "te_", 3) == 0 ? (*function = module, kSuccess) : kNotFound;
}

int hipModuleGetGlobal(char** pointer, size_t* bytes, void* module, const char* name) {
  if (!(*pointer = symbol<char>(module, name))) return kNotFound;
  return allocations[*pointer] = *bytes = 5 * sizeof(int), kSuccess;
}

int hipFuncGetAttribute(int* value, int attribute, void* function) {
  const int shared_size_bytes = 1;
  char** const span = symbol<char*>(function, "te_static_shared");
  return attribute == shared_size_bytes ? (*value = (span[1] - span[0]) / 16 * 16, kSuccess) : kInvalidValue;
}

int hipModuleLaunchKernel(void* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                          unsigned block_y, unsigned block_z, unsigned shared, void* stream, char** parameters,
                          void** extra) {
  ENTER();
  const int* description = symbol<int>(function, "te_description");
  const bool flat = grid_y * grid_z * block_y * block_z == 1;
  if (!flat || !blocks || int(threads) > description[0] || shared > gpus[current].shared_bytes || extra) {
    return kInvalidValue;
  }
  const std::vector<char> arguments(parameters[0], parameters[0] + description[4]);
  const fibers::Kernel kernel{symbol<fibers::Machine>(function, "te_machine"),
                              symbol<void(const void*)>(function, "te_run")};
  return enqueue(stream, [=] {
    fibers::run(kernel, blocks, threads, gpus[current].warp, shared, arguments.data());
    ++launched;
  });
}

int hipStreamBeginCapture(void* stream, int) {
  ENTER();
  return stream == &queued && !captured ? (captured = new Work, kSuccess) : kIllegalState;
}

int hipStreamEndCapture(void*, Work** graph) {
  if (!captured) return kIllegalState;
  return *graph = captured, captured = nullptr, enter(__func__);
}

int hipGraphInstantiate(Work** ready, const Work* graph, void*, char*, size_t) {
  ENTER();
  return *ready = new Work(*graph), kSuccess;
}

int hipGraphLaunch(const Work* ready, void* stream) {
  ENTER();
  return enqueue(stream, [work = *ready] { std::for_each(work.begin(), work.end(), [](auto& step) { step(); }); });
}

// Only the buffer that empties a cache is set, and there is no cache.
int hipMemsetAsync(void* pointer, int, size_t bytes, void*) {
  ENTER();
  return on_device(pointer, bytes) ? kSuccess : kInvalidValue;
}

int hipEventCreate(long** event) { return *event = new long(-1), enter(__func__); }
int hipEventDestroy(long* event) { return delete event, enter(__func__); }

int hipEventRecord(long* event, void* stream) {
  ENTER();
  return enqueue(stream, [=] { *event = launched; });
}

int hipEventElapsedTime(float* milliseconds, const long* start, const long* end) {
  return *start < 0 || *end < 0 ? kNotReady : (*milliseconds = *end - *start, enter(__func__));
}

int hipGraphDestroy(Work* graph) { return delete graph, enter(__func__); }
int hipGraphExecDestroy(Work* ready) { return delete ready, enter(__func__); }
}
