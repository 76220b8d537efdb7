// Preloaded, it makes the AMD driver's files those of the same names under the current folder.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace {

constexpr int kCurrentFolder = -100;

const char* moved(const char* path) {
  return path + (path && (std::strstr(path, "/sys/class/kfd") == path || std::strstr(path, "/dev/dri") == path));
}

}  // namespace

extern "C" {
int open64(const char* path, int flags, int mode) {
  return syscall(SYS_openat, kCurrentFolder, moved(path), flags, mode);
}

int statx(int folder, const char* path, int flags, unsigned mask, void* status) {
  return syscall(SYS_statx, folder, moved(path), flags, mask, status);
}
}
