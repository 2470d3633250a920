// One launch of a kernel: its arguments, its workgroups, and the order in which they run.
#pragma once
#include "code.h"

struct Shape {
  u32 x, y, z;
  u64 count() const { return u64(x) * y * z; }
  Shape position(u64 index) const { return {u32(index % x), u32(index / x % y), u32(index / x / y)}; }
};

struct Launch {
  const Kernel& kernel;
  Shape grid, block;
  u32 dynamic_lds_bytes;
  // A pointer to each argument, or else all of them packed.
  void** arguments;
  Text packed_arguments;
};

struct Schedule {
  u64 seed = 0;
  u64 budget = 500'000'000;
};

// Adds the wave instructions that ran to `executed`, also if it throws.
void run(const Launch& launch, const Schedule& schedule, Memory& memory, u64& executed);

// What the runtime and the card's dispatcher set up before a kernel's first instruction.
class Dispatch {
 public:
  // Throws if the card would refuse the launch.
  Dispatch(const Launch& launch, Memory& memory);
  ~Dispatch();

  u32 lds_bytes() const { return launch.kernel.descriptor->lds_bytes + launch.dynamic_lds_bytes; }
  u32 waves_per_workgroup() const;
  void start(Wave& wave, Shape workgroup, u32 index, u8* lds) const;

 private:
  // HSA's kernel dispatch packet.
  struct alignas(64) Packet {
    u16 header, dimensions, block[3], reserved;
    u32 threads[3], scratch_bytes, lds_bytes;
    u64 descriptor, arguments, unused[2];
  };
  struct alignas(64) Chunk {
    u8 bytes[64];
  };

  const Launch& launch;
  Memory& memory;
  Packet packet;
  std::vector<Chunk> arguments;
  Line* entry;

  void check_limits() const;
  void write_arguments();
  u64 hidden_argument(Text kind) const;
  void set_scalars(Wave& wave, Shape workgroup, u32 index) const;
};
