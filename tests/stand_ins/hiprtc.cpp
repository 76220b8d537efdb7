// hipRTC and its comgr, for hip_runtime.cpp: a "code object" is the kernel compiled for the CPU, with `emu`'s prelude.
// Like hipRTC 6.3, it crashes on an arch that comgr does not list.
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

namespace {

const std::string kPrefix = "amdgcn-amd-amdhsa--";
const std::string kIsas[] = {kPrefix + "gfx90a", kPrefix + "gfx941", kPrefix + "gfx942", kPrefix + "gfx950",
                             kPrefix + "gfx1100"};

struct Program {
  std::string source, log, code;
};

std::string contents(const char* name) {
  std::ifstream file(name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

extern "C" {
int amd_comgr_get_isa_count(size_t* count) { return *count = std::size(kIsas), 0; }
int amd_comgr_get_isa_name(size_t index, const char** name) { return *name = kIsas[index].c_str(), 0; }

int hiprtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  return *program = new Program{source}, 0;
}

// It works in the current folder, which te-check makes for each compilation.
int hiprtcCompileProgram(Program* program, int count, const char** options) {
  bool known = false, for_hip = false;
  for (int i = 0; i < count; ++i) {
    for (const std::string& isa : kIsas) known |= options[i] == "--offload-arch=" + isa.substr(kPrefix.size());
    for_hip |= std::strcmp(options[i], "-DTE_TARGET_HIP") == 0;
  }
  if (!known || !for_hip) std::raise(SIGSEGV);
  std::ofstream("stand_in.cpp") << program->source;
  const int status = std::system(
      "c++ -std=c++17 -w -nostdlib -shared -fPIC -fvisibility=hidden -fno-exceptions -fno-threadsafe-statics "
      "-fno-strict-aliasing -ffp-contract=off -DTE_TARGET_EMU stand_in.cpp -o stand_in.so -lm -lc 2>stand_in.log");
  program->log = contents("stand_in.log") + '\0';
  program->code = contents("stand_in.so");
  const int compilation_error = 6;
  return status == 0 ? 0 : compilation_error;
}

int hiprtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size(), 0; }
int hiprtcGetProgramLog(Program* program, char* log) { return program->log.copy(log, program->log.size()), 0; }
int hiprtcGetCodeSize(Program* program, size_t* size) { return *size = program->code.size(), 0; }
int hiprtcGetCode(Program* program, char* code) { return program->code.copy(code, program->code.size()), 0; }
}
