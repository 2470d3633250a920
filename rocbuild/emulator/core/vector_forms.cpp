// The operands and modifiers of vector instructions, in each encoding: VOP1 to VOP3, VOP3P, SDWA and DPP.
#include "vector.h"

namespace {

constexpr Part LOWER_HALF = {0, 16}, UPPER_HALF = {16, 16};

Part sdwa_part(const std::string& name) {
  u8 width = name.starts_with("BYTE") ? 8 : name.starts_with("WORD") ? 16 : 32;
  return {u8(width < 32 ? width * (name.back() - '0') : 0), width};
}

// Each has a bit for each source.
struct Selections {
  u32 op_sel, op_sel_hi, neg_lo, neg_hi;
  bool mixed;

  explicit Selections(Statement& statement) : mixed(contains(statement.name, "_mix")) {
    op_sel = statement.take_list("op_sel");
    op_sel_hi = statement.take_list("op_sel_hi", mixed ? 0 : 7);
    neg_lo = statement.take_list("neg_lo");
    neg_hi = statement.take_list("neg_hi");
  }
};

Source read_source(const Operand& operand, Type type, int n, const Selections& selections,
                   Statement& statement) {
  Source source{type};
  source.widened = selections.mixed && selections.op_sel_hi >> n & 1;
  if (operand.kind == Operand::VECTOR) source.row = operand.index;
  else source.uniform = Uniform(operand, source.widened ? TYPE<f16> : type);

  bool upper = operand.high_half || selections.op_sel >> n & 1;
  if (type.paired) source.low_from_upper = upper, source.high_from_upper = selections.op_sel_hi >> n & 1;
  else if (upper && (type.width == 16 || source.widened)) source.part = UPPER_HALF;
  else if (upper && !selections.mixed) unknown("op_sel on this operand");
  if (auto part = statement.take(format("src%d_sel", n))) source.part = sdwa_part(*part);
  if (type.width == 8 && statement.name.starts_with("v_cvt_f32_"))
    if (u8 byte = statement.take_number("byte_sel")) source.part = {u8(8 * byte), 8};
  source.part.sign_extended = operand.sign_extended;

  u64 sign = type.width ? u64(1) << (type.width - 1) : 0, high_sign = type.paired ? sign << type.width : 0;
  if (operand.absolute) source.cleared = sign | high_sign;
  if (operand.negated) source.flipped = sign | high_sign;
  if (selections.neg_lo >> n & 1) source.flipped ^= sign;
  if (selections.neg_hi >> n & 1) source.flipped ^= high_sign;
  source.plain = source.row >= 0 && source.part.width == 32 && !source.is_swizzled() && !source.widened &&
                 !source.cleared && !source.flipped;
  return source;
}

// On gfx9 a 16-bit result clears the register's other half, except in the instructions that have op_sel.
bool keeps_other_half(Text name, const Card& card) {
  if (card.generation() > 9) return true;
  for (Text family : {"v_mad_", "v_fma_", "v_div_fixup_", "v_min3_", "v_max3_", "v_med3_", "v_cvt_pk_",
                      "v_add_i16", "v_sub_i16"})
    if (name.starts_with(family)) return !contains(name, "legacy");
  return false;
}

void read_destination(VectorInstruction& made, Statement& statement, bool upper, const Card& card) {
  Type type = made.entry->result;
  made.destination = statement[0].row();
  if (auto part = statement.take("dst_sel")) {
    auto unused = statement.take("dst_unused");
    made.part = sdwa_part(*part);
    made.part.sign_extended = unused == "UNUSED_SEXT";
    made.keeps_the_rest = unused == "UNUSED_PRESERVE";
  } else if (type.width == 16 && !type.paired) {
    made.part =
        upper || statement[0].high_half || contains(statement.name, "mixhi") ? UPPER_HALF : LOWER_HALF;
    made.keeps_the_rest = keeps_other_half(statement.name, card);
  } else if (upper) {
    unknown("op_sel on this operand");
  }
  if (type.kind == Type::FLOAT)
    made.factor = f32(statement.take_number("mul", 1)) / statement.take_number("div", 1);
}

}  // namespace

Decoded decode_vector(Statement& statement, const Card& card) {
  if (!statement.name.starts_with("v_")) return nullptr;
  auto made = std::make_unique<VectorInstruction>();
  std::string name = statement.name;
  if (name.starts_with("v_cmpx_")) name.erase(5, 1), made->writes_exec = true;
  if (strike(name, "relsd")) made->indexed_operands = 9;
  else if (strike(name, "rels")) made->indexed_operands = 1;
  else if (strike(name, "reld")) made->indexed_operands = 8;
  u32 control = take_condition(name);
  const Entry* entry = card.fnuz ? find_entry(name + ":fnuz") : nullptr;
  if (!entry) entry = find_entry(name);
  if (!entry || !entry->vector) return nullptr;
  // AMD's own __ockl_fdot2 always sets the bit and returns sums of any size, so cards ignore it there.
  if (statement.take("clamp") && name != "v_dot2_f32_f16") {
    if (entry->result.kind == Type::FLOAT && !name.starts_with("v_dot")) made->clamps = true;
    else if (!(entry = find_entry(name + ":clamp"))) unknown("the modifier clamp");
  }
  made->entry = entry;
  made->dpp = Dpp::take(statement);
  Selections selections(statement);
  if (contains(name, "_iu")) control = std::exchange(selections.neg_lo, 0);

  size_t next = entry->result.kind != Type::NONE;
  if (entry->has_flag && !(made->writes_exec && card.generation() > 9))
    made->flag_slot = statement[next++].destination_slot();
  size_t named_sources = statement.operands.size() - next;
  if (named_sources > entry->source_count) unknown("this form of the instruction");
  if (entry->result.kind != Type::NONE)
    read_destination(*made, statement, selections.op_sel >> named_sources, card);

  for (int n = 0; n < entry->source_count; n++) {
    Type type = entry->sources[n];
    Source& source = made->sources[n] = {type};
    if (type.kind == Type::CONTROL) source.uniform.constant = control;
    else if (n < named_sources) source = read_source(statement[next + n], type, n, selections, statement);
    else if (type.kind == Type::BIT) source.uniform.slot = VCC;
    else if (type.kind != Type::LANE) source.row = made->destination, source.part = made->part;
  }
  return made;
}
