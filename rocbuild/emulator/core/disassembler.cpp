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

// The top bits of these encodings, from gfx10 on.
constexpr u32 VOP3 = 0x35, VOP3P = 0x33;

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
  const char* arguments[] = {program.c_str(),   "-dz",  "--mattr=+real-true16", from.c_str(), to.c_str(),
                             "/proc/self/fd/0", nullptr};
  char* environment[] = {nullptr};

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.descriptor, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.descriptor, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.descriptor, STDERR_FILENO);
  pid_t child;
  int error =
      posix_spawn(&child, program.c_str(), &files, nullptr, const_cast<char**>(arguments), environment);
  posix_spawn_file_actions_destroy(&files);
  if (error) cannot_tell("emulator", program + " cannot be run");
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }

  std::string listing(lseek(output.descriptor, 0, SEEK_END), 0);
  listing.resize(greater<ssize_t>(pread(output.descriptor, listing.data(), listing.size(), 0), 0));
  return listing;
}

// From gfx11 on, a 16-bit operand can be a register's upper half. LLVM 19 prints that as a register past
// v127 in many short instructions, and leaves it out of many long ones.
std::string with_upper_halves(std::string text, u32 first_word) {
  for (size_t end; (end = text.find("Lo128' register class*/")) != Text::npos;) {
    size_t start = text.rfind('v', text.rfind("/*", end));
    i64 row = number(text.substr(start + 1)) - 128;
    text.replace(start, text.find("*/", end) + 2 - start, format("v%ld.h", row));
  }
  u32 op_sel = field(first_word, 11, 4);
  bool has_halves = first_word >> 26 == VOP3 && contains(Text(text).substr(0, text.find(' ')), "16");
  if (has_halves && op_sel && !contains(text, "op_sel"))
    text += format(" op_sel:[%u,%u,%u,%u]", op_sel & 1, op_sel >> 1 & 1, op_sel >> 2 & 1, op_sel >> 3);
  return text;
}

std::vector<Line> read_listing(const std::string& listing) {
  std::vector<Line> lines;
  // An instruction's line is a tab, its text, and a comment with its address and its words.
  for (size_t at = 0; (at = listing.find("\n\t", at)) != Text::npos;) {
    at += 2;
    Text line = Text(listing).substr(at, listing.find('\n', at) - at);
    size_t comment = line.rfind("//");
    if (comment == Text::npos) continue;
    Text text = line.substr(0, line.find_last_not_of(' ', comment - 1) + 1);
    char* rest;
    u64 address = strtoull(line.data() + comment + 2, &rest, 16);
    lines.push_back({address, with_upper_halves(std::string(text), strtoul(rest + 1, nullptr, 16))});
  }
  if (lines.empty())
    cannot_tell("emulator", "llvm-objdump cannot read the code object: " + listing.substr(0, 200));
  return lines;
}

// Newer compilers, such as Triton's, fill the unused source fields of a VOP3 or VOP3P instruction with the
// constant 0, where older disassemblers insist on zero bits. Clears the last such field, if there is one.
bool clear_unused_source(char* instruction) {
  constexpr u32 constant_zero = 0x80;
  u32* words = reinterpret_cast<u32*>(instruction);
  if (words[0] >> 26 != VOP3 && words[0] >> 26 != VOP3P) return false;
  int last = field(words[1], 18, 9) ? 18 : 9;
  if (field(words[1], last, 9) != constant_zero) return false;
  words[1] ^= constant_zero << last;
  return true;
}

}  // namespace

std::string llvm_file(const char* path) {
  const char* root = getenv("ROCBUILD_EMULATOR_LLVM");
  if (!root) cannot_tell("emulator", "ROCBUILD_EMULATOR_LLVM is not set");
  return format("%s/%s", root, path);
}

std::vector<Line> disassemble(std::string& file, u64 offset, u64 address, u64 size) {
  for (;;) {
    std::vector<Line> lines = read_listing(run_objdump(file, address, address + size));
    bool changed = false;
    for (const Line& line : lines)
      if (line.text.starts_with(".long") && line.address + 8 <= address + size)
        changed |= clear_unused_source(&file[offset + line.address - address]);
    if (!changed) return lines;
  }
}
