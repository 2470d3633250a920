// Runs the table's vector entries: fetch each source through its modifiers, compute all lanes, and
// write those that are active.
#pragma once
#include "decode.h"

// Some bits of a register, as SDWA and op_sel name them.
struct Part {
  u8 offset = 0, width = 32;
  bool sign_extended = false;
};

struct Source {
  Type type;
  // Negative for a uniform source.
  int row = -1;
  Uniform uniform;
  Part part;
  // For a pair: whether its low and its high element come from the register's upper half.
  bool low_from_upper = false, high_from_upper = true;
  // An f16 that a `mix` instruction reads as f32.
  bool widened = false;
  // The sign bits that `abs` clears and `neg` flips.
  u64 cleared = 0, flipped = 0;
  // A vector register, as it is.
  bool plain = false;

  bool is_swizzled() const { return low_from_upper || !high_from_upper; }
  // The rows that hold the value, which are the register itself or `spare`.
  const Row* fetch(const Wave& wave, Row* spare) const;
};

struct VectorInstruction : Instruction {
  const Entry* entry;
  Source sources[MAX_SOURCES];
  std::optional<Dpp> dpp;

  int destination = -1;
  Part part;
  bool keeps_the_rest = false;
  f32 factor = 1;
  bool clamps = false;
  int flag_slot = DISCARD;
  bool writes_exec = false;
  // As Wave::indexed_operands, for v_movrel.
  u32 indexed_operands = 0;

  void run(Wave& wave) const override;

 private:
  void compute(Wave& wave) const;
  void scale_and_clamp(Row* result) const;
  void place(Row& result, const Row& old) const;
};
