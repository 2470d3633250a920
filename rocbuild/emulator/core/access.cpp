// Loads, stores and atomics in every memory, each checked against its bounds.
#include <string.h>

#include "decode.h"
#include "memory.h"

namespace {

enum Space { GLOBAL, FLAT, SCRATCH, BUFFER, LDS };
enum Action { LOAD, STORE, ATOMIC };

struct Size {
  Text names;
  u32 bytes;
  bool is_signed = false;
};

constexpr Size SIZES[] = {
    {"ubyte byte u8 b8", 1}, {"sbyte i8", 1, true}, {"ushort short u16 b16", 2}, {"sshort i16", 2, true},
    {"dword b32", 4},        {"dwordx2 b64", 8},    {"dwordx3 b96", 12},         {"dwordx4 b128", 16},
    {"dwordx8 b256", 32},    {"dwordx16 b512", 64},
};

Size size_named(Text name) {
  for (const Size& size : SIZES)
    if (is_among(name, size.names)) return size;
  unknown();
}

u32 load_small(const u8* from, Size size) {
  u32 value = size.bytes == 1 ? *from : from[0] | from[1] << 8;
  return size.is_signed ? field<i32>(value, 0, 8 * size.bytes) : value;
}

// Finds global memory. An instruction mostly stays in one block, so the last one is kept.
class BlockCache {
 public:
  u8* find(const Wave& wave, u64 address, u32 bytes, bool writes) const {
    if (epoch != wave.memory->epoch || !block.holds(address, bytes)) refill(wave, address, bytes, writes);
    return reinterpret_cast<u8*>(address);
  }

 private:
  mutable Block block;
  mutable u64 epoch = 0;

  [[gnu::noinline]] void refill(const Wave& wave, u64 address, u32 bytes, bool writes) const {
    if (address >> 32 == SERVICE_APERTURE)
      cannot_tell("emulator", "the kernel calls the host, as printf and malloc do, which is not emulated");
    Block found = wave.memory->block_at(address);
    if (!found.holds(address, bytes) || (writes && !found.writable))
      fail("memory", format("a %s of %u bytes %s", writes ? "write" : "read", bytes,
                            wave.memory->locate(address).c_str()));
    block = found, epoch = wave.memory->epoch;
  }
};

struct Access : Instruction {
  Space space;
  Action action;
  Size size;
  // The d16 forms move half a register.
  bool is_half = false;
  int shift = 0;
  const Entry* atomic = nullptr;

  // An address is the sum of these.
  int address_row = -1;
  bool address_is_wide = false;
  Uniform base;
  i64 offsets[2] = {};
  // Of a buffer's descriptor.
  int descriptor_slot = -1;

  // Two for ds_read2 and ds_write2.
  int transfers = 1;
  // What each transfer stores, or an atomic's data and the value that it expects.
  int data_rows[2] = {-1, -1};
  int destination = -1;
  BlockCache cache;

  [[noreturn, gnu::noinline]] void overrun(const char* kind, const char* what, u32 address, u32 limit) const {
    fail(kind, format("a %s of %u bytes at offset %d of %u bytes of %s", action == LOAD ? "read" : "write",
                      size.bytes, address, limit, what));
  }

  u8* in_lds(Wave& wave, u32 address) const {
    if (u64(address) + size.bytes > wave.lds_bytes) overrun("lds", "LDS", address, wave.lds_bytes);
    return wave.lds + address;
  }

  u8* in_scratch(Wave& wave, int lane, u32 address) const {
    u32 limit = wave.scratch_bytes_per_lane;
    if (u64(address) + size.bytes > limit) overrun("scratch", "scratch", address, limit);
    return wave.scratch.data() + u64(lane) * limit + address;
  }

  u8* in_global(Wave& wave, u64 address) const {
    return cache.find(wave, address, size.bytes, action != LOAD);
  }

  // Null past the buffer's end, where a load gives zero and a store is dropped: kernels mask lanes so.
  u8* in_buffer(Wave& wave, int lane, u32 offset, u32 scalar_offset) const {
    const u32* descriptor = wave.s + descriptor_slot;
    u64 start = field(wave.pair(descriptor_slot), 0, 48) + scalar_offset;
    // Scratch interleaves the lanes, so its scalar offsets count the whole wave's bytes.
    if (descriptor[3] & ADDS_THREAD_ID) return in_scratch(wave, lane, start / wave.size + offset);
    bool stride_is_a_cache_hint = descriptor[1] >> 30 == 1;
    if (field(descriptor[1], 16, 14) && !stride_is_a_cache_hint) unknown("a buffer with a stride");
    if (offset >= descriptor[2]) return nullptr;
    if (u64(offset) + size.bytes > descriptor[2]) unknown("an access that is partly outside its buffer");
    return in_global(wave, start + offset);
  }

  void locate(Wave& wave, u64 lanes, i64 offset, u8** places) const {
    u64 scalar = base.read(wave), addresses[LANES];
    static constexpr Row zero = {};
    const Row& low = address_row < 0 ? zero : wave.v[address_row];
    const Row& high = address_is_wide ? wave.v[address_row + 1] : zero;
    u64 common = offset + (space == BUFFER ? 0 : scalar);
    for (int lane = 0; lane < LANES; lane++) addresses[lane] = Pair(low[lane], high[lane]).raw + common;

    auto each = [&](auto place) {
      for (int lane : Lanes{lanes}) places[lane] = place(lane, addresses[lane]);
    };
    switch (space) {
      case GLOBAL: return each([&](int, u64 address) { return in_global(wave, address); });
      case LDS: return each([&](int, u64 address) { return in_lds(wave, address); });
      case SCRATCH: return each([&](int lane, u64 address) { return in_scratch(wave, lane, address); });
      case BUFFER: return each([&](int lane, u64 address) { return in_buffer(wave, lane, address, scalar); });
      case FLAT:
        return each([&](int lane, u64 address) {
          if (address >> 32 == LDS_APERTURE) return in_lds(wave, address);
          return address >> 32 == SCRATCH_APERTURE ? in_scratch(wave, lane, address)
                                                   : in_global(wave, address);
        });
    }
  }

  void load(Row* to, u64 lanes, u8* const* places) const {
    for (u32 word = 0; word < size.bytes / 4; word++)
      for (int lane : Lanes{lanes})
        to[word][lane] = places[lane] ? reinterpret_cast<u32*>(places[lane])[word] : 0;
    if (size.bytes >= 4) return;
    u32 written = is_half ? 0xffff << shift : ~0u;
    for (int lane : Lanes{lanes}) {
      u32 value = places[lane] ? load_small(places[lane], size) : 0;
      to[0][lane] = (to[0][lane] & ~written) | (value << shift & written);
    }
  }

  void store(const Row* from, u64 lanes, u8* const* places) const {
    for (int lane : Lanes{lanes}) {
      if (!places[lane]) continue;
      if (size.bytes == 1) *places[lane] = from[0][lane] >> shift;
      if (size.bytes == 2) *reinterpret_cast<u16*>(places[lane]) = from[0][lane] >> shift;
      for (u32 word = 0; word < size.bytes / 4; word++)
        reinterpret_cast<u32*>(places[lane])[word] = from[word][lane];
    }
  }

  void update(Wave& wave, u64 lanes, u8* const* places) const {
    bool wide = size.bytes == 8;
    for (int lane : Lanes{lanes}) {
      u64 values[3] = {};
      for (int n = 1; n < atomic->source_count; n++)
        values[n] = Pair(wave.v[data_rows[n - 1]][lane], wide ? wave.v[data_rows[n - 1] + 1][lane] : 0).raw;
      if (places[lane]) {
        if (space != LDS && u64(places[lane]) % size.bytes)
          fail("memory", "an atomic at an unaligned address");
        memcpy(values, places[lane], size.bytes);
        u64 value = atomic->scalar(values).value;
        memcpy(places[lane], &value, size.bytes);
      }
      for (int word = 0; destination >= 0 && word <= wide; word++)
        wave.v[destination + word][lane] = values[0] >> 32 * word;
    }
  }

  void run(Wave& wave) const override {
    u64 lanes = wave.exec();
    u8* places[2][LANES];
    for (int n = 0; n < transfers; n++) locate(wave, lanes, offsets[n], places[n]);
    for (int n = 0; n < transfers; n++) {
      if (action == LOAD) load(wave.v + destination + n * size.bytes / 4, lanes, places[n]);
      else if (action == STORE) store(wave.v + data_rows[n], lanes, places[n]);
      else update(wave, lanes, places[n]);
    }
  }
};

// Reads what follows `global_`, `ds_` and the like. Returns false for another kind of instruction.
bool read_operation(Access& access, std::string name) {
  access.shift = strike(name, "_hi") ? 16 : 0;
  access.is_half = strike(name, "_d16");
  if (name.starts_with("atomic_")) {
    access.action = ATOMIC;
    access.atomic = find_entry(name);
    if (access.atomic) access.size = {"", access.atomic->result.is_wide() ? 8u : 4u};
    return access.atomic;
  }
  if (strike(name, "load_") || strike(name, "read_")) access.action = LOAD;
  else if (strike(name, "store_") || strike(name, "write_")) access.action = STORE;
  else return false;
  access.size = size_named(name);
  return true;
}

bool read_lds(Access& access, std::string name, Statement& statement) {
  bool returns = strike(name, "_rtn");
  int stride = strike(name, "st64") || strike(name, "_stride64") ? 64 : 1;
  if (strike(name, "_2addr")) access.transfers = 2;
  if (name.starts_with("read2") || name.starts_with("write2")) access.transfers = 2, strike(name, "2");
  // ds_cmpst has the expected value first, and its successor ds_cmpstore has it last.
  bool expects_first = name.starts_with("cmpst_");
  if (strike(name, "cmpstore") || strike(name, "cmpst")) name = "cmpswap" + name;
  if (strike(name, "wrxchg") || strike(name, "storexchg")) name = "swap" + name;
  if (!read_operation(access, find_entry("atomic_" + name) ? "atomic_" + name : name)) return false;

  size_t next = 0;
  if (access.action == LOAD || returns) access.destination = statement[next++].row();
  access.address_row = statement[next++].row();
  for (int n = 0; n < 2 && next < statement.operands.size(); n++)
    access.data_rows[n ^ expects_first] = statement[next++].row();
  if (access.transfers == 2)
    for (int n : {0, 1})
      access.offsets[n] = statement.take_number(format("offset%d", n)) * stride * access.size.bytes;
  return true;
}

void read_data(Access& access, const Operand& data) {
  access.data_rows[0] = data.row();
  access.data_rows[1] = data.row() + access.size.bytes / 4;
}

void read_buffer(Access& access, Statement& statement) {
  bool returns =
      statement.take("glc") || statement.take("sc0") || contains(statement.take("th").value_or(""), "RETURN");
  if (access.action == LOAD || (access.action == ATOMIC && returns)) access.destination = statement[0].row();
  read_data(access, statement[0]);
  if (statement.take("offen")) access.address_row = statement[1].row();
  access.descriptor_slot = statement[2].destination_slot();
  access.base = Uniform(statement[3], TYPE<u32>);
}

void read_flat(Access& access, Statement& statement) {
  size_t next = 0, without_result = access.space == FLAT ? 2 : 3;
  if (access.action == LOAD || statement.operands.size() > without_result)
    access.destination = statement[next++].row();
  const Operand& address = statement[next++];
  if (address.kind != Operand::OFF) access.address_row = address.row();
  access.address_is_wide = address.count == 2;
  if (access.action != LOAD) read_data(access, statement[next++]);
  if (access.space != FLAT)
    access.base = Uniform(statement[next], access.space == GLOBAL ? TYPE<u64> : TYPE<u32>);
}

Decoded scalar_load(Statement& statement) {
  Size size = size_named(Text(statement.name).substr(strlen("s_load_")));
  int to = statement[0].destination_slot();
  Uniform base(statement[1], TYPE<u64>), offset(statement[2], TYPE<u32>);
  i64 more = statement.take_number("offset");
  return instruction([=, cache = BlockCache()](Wave& wave) {
    u64 address = (base.read(wave) + offset.read(wave) + more) & -u64(lesser(size.bytes, 4u));
    // The compiler widens a scalar load to the end of its aligned unit, since that cannot fault.
    u32 unit = size.bytes > 4 ? 16 : size.bytes, last = (address + size.bytes - 1) & -u64(unit);
    u32 needed = greater<i32>(last - u32(address), 0) + 1;
    const u8* from = cache.find(wave, address, needed, false);
    if (size.bytes < 4) wave.s[to] = load_small(from, size);
    else memcpy(wave.s + to, from, size.bytes);
  });
}

}  // namespace

Decoded decode_access(Statement& statement) {
  std::string name = statement.name;
  auto access = std::make_unique<Access>();
  Decoded made;
  if (name.starts_with("s_load_")) {
    made = scalar_load(statement);
  } else {
    constexpr Text prefixes[] = {"global_", "flat_", "scratch_", "buffer_", "ds_"};
    int space = 0;
    while (space <= LDS && !name.starts_with(prefixes[space])) space++;
    if (space > LDS) return nullptr;
    name.erase(0, prefixes[space].size());
    access->space = Space(space);
    access->offsets[0] = statement.take_number("offset");
    if (!(space == LDS ? read_lds(*access, name, statement) : read_operation(*access, name))) return nullptr;
    if (space == BUFFER) read_buffer(*access, statement);
    else if (space != LDS) read_flat(*access, statement);
    made = std::move(access);
  }
  for (Text cache_policy : {"glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "th", "scope"})
    statement.take(cache_policy);
  return made;
}
