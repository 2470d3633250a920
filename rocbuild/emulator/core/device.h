// The one emulated device, which HIP's functions and the control functions share.
#pragma once
#include <mutex>

#include "control.h"
#include "fault.h"
#include "launch.h"

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

struct Device {
  struct Tally {
    u64 launches = 0, instructions = 0;
  };

  std::recursive_mutex lock;
  Memory memory;
  u64 memory_bytes = u64(8) << 30;
  Schedule schedule;
  std::optional<Fault> fault;
  std::map<std::string, Tally> tallies;

  Device();
  bool choose_card(Text arch);
  // Throws if none was chosen.
  const Card& card() const;

 private:
  const Card* chosen = nullptr;
};

Device& device();

// Keeps an error for hipGetLastError, and returns it.
hipError_t remember(hipError_t error);
// Keeps a fault for rocemu_take_fault, and returns the error that HIP has for it.
hipError_t record(const Fault& fault);
// Records the call of something that has no stand-in.
hipError_t lacking(const std::string& name);
// Moves the counts of launches into a server's journal, if there is one. A fault goes there at once.
void journal_launches();

// Runs the body of a HIP function, with the device to itself.
template <class F> hipError_t with_device(F body) {
  std::lock_guard held(device().lock);
  try {
    return remember(body(device()));
  } catch (const Fault& fault) {
    return record(fault);
  } catch (const std::exception& error) {
    return record({"emulator", format("the emulator failed (%s)", error.what()), true});
  }
}

// Gives a function's result through its pointer.
template <class T, class V> hipError_t answer(T* to, V value) {
  if (!to) return remember(hipErrorInvalidValue);
  *to = value;
  return hipSuccess;
}
