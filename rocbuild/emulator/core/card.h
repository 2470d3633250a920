// The emulated cards. rocbuild writes `cards.inc` from its data.
#pragma once
#include <stdlib.h>

#include "numbers.h"

struct Card {
  const char* arch;
  const char* generic_target;
  u32 wave_size;
  u32 compute_units;
  bool fnuz;

  // gfx90a is version 9.0.10, and gfx1151 is 11.5.1.
  u32 version() const { return strtoul(arch + 3, nullptr, 16); }
  u32 generation() const { return (version() >> 12) * 10 + (version() >> 8 & 15); }
  // From gfx90a on, CDNA's accumulators and vector registers are parts of one file.
  bool has_unified_registers() const { return generation() == 9 && version() >= 0x90a && version() != 0x90c; }
  bool packs_thread_ids() const { return generation() >= 11 || has_unified_registers(); }
};

inline constexpr Card CARDS[] = {
#include "cards.inc"
};

constexpr u32 MAX_THREADS = 1024, MAX_LDS_BYTES = 65536;
