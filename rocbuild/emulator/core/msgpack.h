// The part of MessagePack that a code object's metadata uses.
#pragma once
#include "fault.h"
#include "syntax.h"

struct Packed {
  u64 number = 0;
  Text text;
  // Of an array, or a map's keys and values in turn.
  std::vector<Packed> items;

  Packed() = default;

  // Reads one value off the front.
  explicit Packed(Text& rest) {
    u8 tag = take_number(rest, 1);
    u64 count = 0;
    if (tag < 0x80 || tag >= 0xe0) number = i8(tag);
    else if (tag < 0x90) count = 2 * (tag & 15);
    else if (tag < 0xa0) count = tag & 15;
    else if (tag < 0xc0) text = take(rest, tag & 31);
    else if (tag <= 0xc3) number = tag == 0xc3;
    else if (tag >= 0xcc && tag <= 0xd3) number = take_number(rest, 1 << tag % 4);
    else if (tag >= 0xd9 && tag <= 0xdb) text = take(rest, take_number(rest, 1 << (tag - 0xd9)));
    else if (tag >= 0xdc) count = take_number(rest, 2 << tag % 2) * (tag >= 0xde ? 2 : 1);
    else damaged();
    while (count--) items.emplace_back(rest);
  }

  // An empty value if the map lacks the key.
  const Packed& operator[](Text key) const {
    static const Packed absent;
    for (size_t n = 0; n + 1 < items.size(); n += 2)
      if (items[n].text == key) return items[n + 1];
    return absent;
  }

 private:
  [[noreturn]] static void damaged() { cannot_tell("emulator", "the code object's metadata cannot be read"); }

  static Text take(Text& rest, u64 size) {
    if (size > rest.size()) damaged();
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }

  static u64 take_number(Text& rest, int size) {
    u64 value = 0;
    for (u8 byte : take(rest, size)) value = value << 8 | byte;
    return value;
  }
};
