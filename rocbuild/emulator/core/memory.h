// The card's memory: blocks of the host's, each with exact bounds.
#pragma once
#include <map>
#include <string>

#include "numbers.h"

// What fresh memory and registers hold: a NaN in every floating-point format, and a huge index.
constexpr u32 POISON = 0x7fff7fff;
void poison(void* start, u64 bytes);

struct Block {
  u64 start = 0, size = 0;
  bool writable = false;
  bool allocated = false;

  bool holds(u64 address, u64 bytes) const {
    return address - start < size && bytes <= size - (address - start);
  }
};

class Memory {
 public:
  // Null if the host has no room.
  void* allocate(u64 bytes);
  // False if `allocate` did not return this address.
  bool free(void* start);
  void add(const void* start, u64 bytes, bool writable);
  void remove(const void* start);

  // An empty block if there is none.
  Block block_at(u64 address) const;
  // Where a stray address lies, in words.
  std::string locate(u64 address) const;

  u64 allocated_bytes = 0;
  // Changes whenever a block goes, so that those who keep one can tell.
  u64 epoch = 1;

 private:
  std::map<u64, Block> blocks;
};
