// Runs the table's scalar entries.
#include "decode.h"

namespace {

struct ScalarInstruction : Instruction {
  const Entry* entry;
  Uniform sources[MAX_SOURCES];
  int destination = DISCARD;
  // For the `saveexec` forms, whose destination is EXEC: where its old value goes.
  int saved_exec = -1;

  void write(Wave& wave, int slot, u64 value) const {
    if (entry->result.is_wide()) wave.set_pair(slot, value);
    else wave.s[slot] = value;
  }

  void run(Wave& wave) const override {
    u64 values[MAX_SOURCES];
    for (int n = 0; n < entry->source_count; n++) values[n] = sources[n].read(wave);
    auto [value, flag] = entry->scalar(values);
    if (saved_exec >= 0) write(wave, saved_exec, values[1]);
    write(wave, destination, value);
    if (entry->has_flag) wave.s[SCC] = flag;
  }
};

}  // namespace

Decoded decode_scalar(Statement& statement) {
  std::string name = statement.name;
  u32 condition = take_condition(name);
  bool saves_exec = strike(name, "_saveexec");
  const Entry* entry = find_entry(name);
  if (!entry || !entry->scalar) return nullptr;

  auto made = std::make_unique<ScalarInstruction>();
  made->entry = entry;
  size_t next = 0;
  if (entry->result.kind != Type::NONE) made->destination = statement[next++].destination_slot();
  if (saves_exec) made->saved_exec = std::exchange(made->destination, EXEC);
  for (int n = 0; n < entry->source_count; n++) {
    Type type = entry->sources[n];
    Uniform& source = made->sources[n];
    if (type.kind == Type::CONTROL) {
      source.constant = condition;
    } else if (next < statement.operands.size()) {
      const Operand& operand = statement[next++];
      if (operand.negated || operand.absolute) unknown("a modifier of a scalar operand");
      source = Uniform(operand, type);
    } else {
      source.slot = type.kind == Type::BIT ? SCC : made->destination;
      source.wide = type.is_wide();
    }
  }
  return made;
}
