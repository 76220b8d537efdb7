// Preloaded, it fills the disk under any te-check-results/ while a file named `full` is in the working folder.
// As on a real disk, a write gets part of the way before the next one fails.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

static ssize_t put(long call, int fd, const void* bytes, size_t size, off_t offset) {
  char link[64], path[4096] = {};
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (access("full", F_OK) == 0 && readlink(link, path, sizeof path - 1) > 0 &&
      std::strstr(path, "te-check-results/")) {
    if (size < 20) return errno = ENOSPC, -1;
    size -= 10;
  }
  return syscall(call, fd, bytes, size, offset);
}

extern "C" {
ssize_t write(int fd, const void* bytes, size_t size) { return put(SYS_write, fd, bytes, size, 0); }
ssize_t pwrite64(int fd, const void* bytes, size_t size, off64_t at) { return put(SYS_pwrite64, fd, bytes, size, at); }
}
