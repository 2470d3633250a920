#include "decode.h"

#include <map>

namespace {

// Instructions run one at a time over one memory, so waits, hints and cache controls have nothing to do.
constexpr Text IDLE_PREFIXES[] = {
    "s_nop",
    "v_nop",
    "s_wait",
    "s_delay_alu",
    "s_clause",
    "s_setprio",
    "s_inst_prefetch",
    "s_prefetch",
    "s_set_inst_prefetch_distance",
    "s_singleuse_vdst",
    "s_icache_inv",
    "s_dcache_",
    "s_gl1_inv",
    "s_barrier_signal -1",
    "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)",
    "buffer_wb",
    "buffer_inv",
    "buffer_gl",
    "global_inv",
    "global_wb",
};

// Both halves of a VOPD pair read their operands before either writes.
Decoded decode_pair(Text first_text, Text second_text, const Card& card) {
  Statement first(first_text), second(second_text);
  strike(first.name, "dual_");
  strike(second.name, "dual_");
  int row = first[0].row();
  bool overwritten = false;
  for (Operand& source : second.operands)
    if (source.kind == Operand::VECTOR && source.index == row) source.index = SPARE_ROW, overwritten = true;
  Decoded x = decode_vector(first, card), y = decode_vector(second, card);
  if (!x || !y) unknown();
  return instruction([=, x = std::move(x), y = std::move(y)](Wave& wave) {
    if (overwritten) wave.v[SPARE_ROW] = wave.v[row];
    x->run(wave);
    y->run(wave);
  });
}

std::map<Text, const Entry*> index_table() {
  std::map<Text, const Entry*> index;
  for (const Entry* entry = TABLE; entry->names; entry++)
    for (Text names = entry->names; !names.empty();) {
      Text name = names.substr(0, names.find(' '));
      index[name] = entry;
      names.remove_prefix(lesser(name.size() + 1, names.size()));
    }
  return index;
}

}  // namespace

const Entry* find_entry(Text name) {
  static const auto& index = *new auto(index_table());
  auto found = index.find(name);
  return found == index.end() ? nullptr : found->second;
}

u32 take_condition(std::string& name) {
  // In the order of their opcodes, which is that of their bits.
  constexpr Text conditions[] = {"f", "lt",  "eq",  "le",  "gt",  "lg ne", "ge",  "o",
                                 "u", "nge", "nlg", "ngt", "nle", "neq",   "nlt", "t tru"};
  if (!Text(name).substr(1).starts_with("_cmp")) return 0;
  size_t start = name.find('_', 2) + 1, length = name.rfind('_') - start;
  for (u32 relations = 0; relations < 16; relations++) {
    if (!is_among(Text(name).substr(start, length), conditions[relations])) continue;
    name.replace(start, length, "*");
    return relations;
  }
  return 0;
}

Registers registers_named(Text text) {
  Registers named = {};
  size_t split = text.find(" :: ");
  if (split != Text::npos) named = registers_named(text.substr(split + 4));
  for (const Operand& operand : Statement(text.substr(0, split)).operands) {
    u16 end = operand.index + operand.count;
    if (operand.kind == Operand::SCALAR && operand.index < VCC) named.scalars = greater(named.scalars, end);
    if (operand.kind != Operand::VECTOR) continue;
    if (operand.index < FIRST_ACCUMULATOR) named.vectors = greater(named.vectors, end);
    else named.accumulators = greater<u16>(named.accumulators, end - FIRST_ACCUMULATOR);
  }
  return named;
}

Decoded decode(Text text, const Card& card) {
  for (Text prefix : IDLE_PREFIXES)
    if (text.starts_with(prefix)) return instruction([](Wave&) {});
  if (size_t split = text.find(" :: "); split != Text::npos)
    return decode_pair(text.substr(0, split), text.substr(split + 4), card);

  Statement statement(text);
  Decoded decoded = decode_vector(statement, card);
  if (!decoded) decoded = decode_scalar(statement);
  if (!decoded) decoded = decode_flow(statement);
  if (!decoded) decoded = decode_cross_lane(statement, card);
  if (!decoded) decoded = decode_matrix(statement, card);
  if (!decoded) decoded = decode_access(statement);
  if (!decoded) unknown();
  statement.refuse_the_rest();
  return decoded;
}
