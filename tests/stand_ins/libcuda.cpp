// A driver that lists three sm90 GPUs and can do nothing else, which is all that command tests ask of one.
#include <cstdio>

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return *count = 3, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Stand-in"), 0; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int compute_capability_major = 75;
  return *value = attribute == compute_capability_major ? 9 : 0, 0;
}
}
