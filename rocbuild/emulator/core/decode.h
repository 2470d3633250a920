// From a line of disassembly to an instruction that can run. Throws if it is not emulated.
#pragma once
#include "card.h"
#include "fault.h"
#include "syntax.h"

Decoded decode(Text text, const Card& card);
Registers registers_named(Text text);

// Each returns null for an instruction of another family.
Decoded decode_flow(Statement& statement);
Decoded decode_scalar(Statement& statement);
Decoded decode_cross_lane(Statement& statement, const Card& card);
Decoded decode_matrix(Statement& statement, const Card& card);
Decoded decode_access(Statement& statement);
Decoded decode_vector(Statement& statement, const Card& card);

// Replaces a comparison's condition with a star, and returns the relations under which it holds.
u32 take_condition(std::string& name);

// Data-parallel primitives: the first source comes from another lane.
struct Dpp {
  // -1 where there is no such lane.
  i8 source[LANES];
  u64 written_lanes;
  bool zero_fills, reads_inactive;

  static std::optional<Dpp> take(Statement& statement);
  // Returns the lanes that the instruction writes.
  u64 gather(const Row& from, Row& to, u64 exec) const;
};
