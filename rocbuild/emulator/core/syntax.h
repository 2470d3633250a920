// An instruction as LLVM's disassembler prints it, taken apart.
#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "table.h"

using Text = std::string_view;

inline bool contains(Text text, Text part) { return text.find(part) != Text::npos; }
// Whether `word` is among the words of `list`.
bool is_among(Text word, Text list);
// Removes the first occurrence, and says whether there was one.
bool strike(std::string& text, Text part);

struct Operand {
  enum Kind { VECTOR, SCALAR, INTEGER, REAL, NULL_REGISTER, OFF, OTHER } kind = OFF;
  // The first row or slot, and how many there are.
  int index = 0, count = 1;
  i64 integer = 0;
  f64 real = 0;
  bool negated = false, absolute = false, sign_extended = false, high_half = false;
  std::string name;

  // Each refuses an operand of another kind.
  int row() const;
  int destination_slot() const;
  // A constant's bits, which depend on the type that the instruction reads.
  u64 constant(Type type) const;
};

// An operand that is the same for every lane.
struct Uniform {
  int slot = -1;
  bool wide = false;
  u64 constant = 0;

  Uniform() = default;
  Uniform(const Operand& operand, Type type);
  u64 read(const Wave& wave) const { return slot < 0 ? constant : wide ? wave.pair(slot) : wave.s[slot]; }
};

class Statement {
 public:
  explicit Statement(Text text);

  // Without the encoding's suffix, such as `_e64` or `_dpp`.
  std::string name;
  std::vector<Operand> operands;

  const Operand& operator[](size_t index) const;

  // A decoder takes each modifier that it honours, and one that is left makes the instruction unknown.
  std::optional<std::string> take(Text modifier);
  i64 take_number(Text modifier, i64 absent = 0);
  // `[1,0,1]` as a number, first element lowest, with `width` bits for each.
  u32 take_list(Text modifier, u32 absent = 0, int width = 1);
  void refuse_the_rest() const;

 private:
  std::vector<std::string> modifiers;
};

i64 number(const std::string& text);
