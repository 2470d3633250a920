// Why a launch stopped. Thrown inside the emulator, and caught where HIP's functions return.
#pragma once
#include <string>

struct Fault {
  std::string kind;
  std::string message;
  // The emulator cannot tell, so the kernel is neither at fault nor sound.
  bool unchecked;
  std::string kernel;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

[[noreturn]] void fail(const char* kind, const std::string& message);
[[noreturn]] void cannot_tell(const char* kind, const std::string& message);
// For an instruction, or a form of one, that is not emulated.
[[noreturn]] void unknown(const char* what = "the instruction");
