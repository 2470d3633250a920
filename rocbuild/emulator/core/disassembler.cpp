// LLVM's disassembler, run as a program: its library would clash with the LLVM in Triton, and with the
// host's older libstdc++.
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "code.h"
#include "fault.h"

namespace {

// A file in memory.
struct Unnamed {
  int descriptor = memfd_create("rocbuild", MFD_CLOEXEC);
  ~Unnamed() { close(descriptor); }
};

std::string run_objdump(const std::string& file, u64 start, u64 end) {
  Unnamed input, output;
  if (write(input.descriptor, file.data(), file.size()) != ssize_t(file.size()))
    cannot_tell("emulator", "there is no memory for the disassembler's input");
  std::string program = llvm_file("bin/llvm-objdump");
  std::string from = format("--start-address=%lu", start), to = format("--stop-address=%lu", end);
  const char* arguments[] = {program.c_str(), "-dz", from.c_str(), to.c_str(), "/proc/self/fd/0", nullptr};
  char* environment[] = {nullptr};

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.descriptor, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.descriptor, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.descriptor, STDERR_FILENO);
  pid_t child;
  int error = posix_spawn(&child, program.c_str(), &files, nullptr, const_cast<char**>(arguments), environment);
  posix_spawn_file_actions_destroy(&files);
  if (error) cannot_tell("emulator", program + " cannot be run");
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {}

  std::string listing(lseek(output.descriptor, 0, SEEK_END), 0);
  listing.resize(greater<ssize_t>(pread(output.descriptor, listing.data(), listing.size(), 0), 0));
  return listing;
}

}  // namespace

std::string llvm_file(const char* path) {
  const char* root = getenv("ROCBUILD_EMULATOR_LLVM");
  if (!root) cannot_tell("emulator", "ROCBUILD_EMULATOR_LLVM is not set");
  return format("%s/%s", root, path);
}

std::vector<Line> disassemble(const std::string& file, u64 start, u64 end, u64 base) {
  std::string listing = run_objdump(file, start, end);
  std::vector<Line> lines;
  // An instruction's line is a tab, its text, and a comment that starts with its address.
  for (size_t at = 0; (at = listing.find("\n\t", at)) != Text::npos;) {
    at += 2;
    Text line = Text(listing).substr(at, listing.find('\n', at) - at);
    size_t comment = line.find("//");
    if (comment == Text::npos) continue;
    Text text = line.substr(0, line.find_last_not_of(' ', comment - 1) + 1);
    lines.push_back({base + strtoull(line.data() + comment + 2, nullptr, 16), std::string(text)});
  }
  if (lines.empty()) cannot_tell("emulator", "llvm-objdump cannot read the code object: " + listing.substr(0, 200));
  return lines;
}
