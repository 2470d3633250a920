#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "fault.h"

namespace {

// Left around each allocation, so that an overrun does not land in the next one.
constexpr u64 GAP = 4096;
constexpr u64 ALIGNMENT = 256, LARGE = 256 << 20, TILE = 4 << 20;

u64 rounded_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }

int poisoned_tile() {
  int file = memfd_create("poison", MFD_CLOEXEC);
  void* tile = ftruncate(file, TILE) ? MAP_FAILED : mmap(nullptr, TILE, PROT_WRITE, MAP_SHARED, file, 0);
  if (tile == MAP_FAILED) return -1;
  poison(tile, TILE);
  munmap(tile, TILE);
  return file;
}

// Private mappings of one poisoned tile, so that a KV cache costs only the pages that are written.
void* map_poisoned(u64 size) {
  static const int tile = poisoned_tile();
  constexpr int flags = MAP_PRIVATE | MAP_NORESERVE;
  auto* start = static_cast<u8*>(mmap(nullptr, size, PROT_NONE, flags | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return nullptr;
  for (u64 at = 0; at < size; at += TILE) {
    if (mmap(start + at, TILE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, tile, 0) != MAP_FAILED) continue;
    munmap(start, size);
    return nullptr;
  }
  return start;
}

}  // namespace

void poison(void* start, u64 bytes) {
  for (u64 word = 0; word < (bytes + 3) / 4; word++) static_cast<u32*>(start)[word] = POISON;
}

void* Memory::allocate(u64 bytes) {
  void* start = bytes >= LARGE ? map_poisoned(rounded_up(bytes + GAP, TILE))
                               : aligned_alloc(ALIGNMENT, rounded_up(bytes + GAP, ALIGNMENT));
  if (!start) return nullptr;
  if (bytes < LARGE) poison(start, rounded_up(bytes, ALIGNMENT));
  blocks[u64(start)] = {u64(start), bytes, true, true};
  allocated_bytes += bytes;
  return start;
}

bool Memory::free(void* start) {
  Block block = block_at(u64(start));
  if (!block.allocated || block.start != u64(start)) return false;
  if (block.size >= LARGE) munmap(start, rounded_up(block.size + GAP, TILE));
  else ::free(start);
  allocated_bytes -= block.size;
  remove(start);
  return true;
}

void Memory::add(const void* start, u64 bytes, bool writable) {
  blocks.insert({u64(start), {u64(start), bytes, writable, false}});
}

void Memory::remove(const void* start) {
  blocks.erase(u64(start));
  epoch++;
}

Block Memory::block_at(u64 address) const {
  auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return {};
  const Block& block = std::prev(after)->second;
  return block.holds(address, 1) ? block : Block{};
}

std::string Memory::locate(u64 address) const {
  constexpr u64 near = 1 << 20;
  auto after = blocks.upper_bound(address);
  u64 before_next = after == blocks.end() ? near : after->first - address;
  if (after != blocks.begin()) {
    const Block& block = std::prev(after)->second;
    u64 offset = address - block.start;
    if (offset < block.size + lesser(before_next, near))
      return format("at offset %lu of %s %lu bytes", offset,
                    block.writable ? "an allocation of" : "a read-only block of", block.size);
  }
  if (before_next < near)
    return format("%lu bytes before an allocation of %lu bytes", before_next, after->second.size);
  return format("at 0x%lx, which is in no allocation", address);
}
