#include "syntax.h"

#include "fault.h"

namespace {

struct Named {
  Text name;
  Operand::Kind kind;
  i64 value;
};

constexpr Named NAMED[] = {
    {"vcc", Operand::SCALAR, VCC},
    {"vcc_lo", Operand::SCALAR, VCC},
    {"vcc_hi", Operand::SCALAR, VCC + 1},
    {"exec", Operand::SCALAR, EXEC},
    {"exec_lo", Operand::SCALAR, EXEC},
    {"exec_hi", Operand::SCALAR, EXEC + 1},
    {"flat_scratch", Operand::SCALAR, FLAT_SCRATCH},
    {"flat_scratch_lo", Operand::SCALAR, FLAT_SCRATCH},
    {"flat_scratch_hi", Operand::SCALAR, FLAT_SCRATCH + 1},
    {"m0", Operand::SCALAR, M0},
    {"src_scc", Operand::SCALAR, SCC},
    {"src_shared_base", Operand::INTEGER, i64(LDS_APERTURE) << 32},
    {"src_private_base", Operand::INTEGER, i64(SCRATCH_APERTURE) << 32},
    {"null", Operand::NULL_REGISTER, 0},
    {"off", Operand::OFF, 0},
};

constexpr Named REGISTER_FILES[] = {
    {"v", Operand::VECTOR, 0},
    {"a", Operand::VECTOR, FIRST_ACCUMULATOR},
    {"s", Operand::SCALAR, 0},
    {"ttmp", Operand::SCALAR, TTMP},
};

bool unwrap(Text& text, Text before, Text after) {
  if (!text.starts_with(before) || !text.ends_with(after)) return false;
  text = text.substr(before.size(), text.size() - before.size() - after.size());
  return true;
}

bool is_number(Text text) { return !text.empty() && isdigit(text[text.size() > 1 && text[0] == '-']); }

Operand parse_operand(Text text) {
  Operand operand;
  operand.negated = unwrap(text, "neg(", ")") || (!is_number(text) && unwrap(text, "-", ""));
  operand.absolute = unwrap(text, "|", "|");
  operand.sign_extended = unwrap(text, "sext(", ")");
  operand.high_half = unwrap(text, "", ".h");
  unwrap(text, "lit(", ")");
  operand.name = text;
  operand.kind = Operand::OTHER;
  if (is_number(text)) {
    operand.kind = contains(text, ".") ? Operand::REAL : Operand::INTEGER;
    operand.integer = number(operand.name);
    // 1/2π is printed short of its digits. The others are powers of two, and strtod heeds the locale.
    f64 size = text.starts_with("0.159") ? 1 / TURN : text.ends_with(".5") ? 0.5 : abs(operand.integer);
    operand.real = text[0] == '-' ? -size : size;
  }
  for (const Named& named : NAMED)
    if (text == named.name) operand.kind = named.kind, operand.index = operand.integer = named.value;
  for (const Named& file : REGISTER_FILES) {
    Text rest = text;
    if (!unwrap(rest, file.name, "")) continue;
    unwrap(rest, "[", "]");
    if (!is_number(rest)) continue;
    int first = number(std::string(rest)), last = number(std::string(rest.substr(rest.find(':') + 1)));
    operand.kind = file.kind, operand.index = file.value + first, operand.count = last - first + 1;
  }
  return operand;
}

// Up to a space outside brackets.
Text take_word(Text& text) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth || text[end] != ' '); end++)
    depth += (text[end] == '(' || text[end] == '[') - (text[end] == ')' || text[end] == ']');
  Text word = text.substr(0, end);
  text.remove_prefix(lesser(text.find_first_not_of(' ', end), text.size()));
  return word;
}

}  // namespace

bool is_among(Text word, Text list) {
  while (!list.empty())
    if (take_word(list) == word) return true;
  return false;
}

bool strike(std::string& text, Text part) {
  size_t at = text.find(part);
  if (at != Text::npos) text.erase(at, part.size());
  return at != Text::npos;
}

i64 number(const std::string& text) { return strtoull(text.c_str(), nullptr, 0); }

int Operand::row() const {
  if (kind != VECTOR) unknown("an operand");
  return index;
}

int Operand::destination_slot() const {
  if (kind != SCALAR && kind != NULL_REGISTER) unknown("an operand");
  return kind == SCALAR ? index : DISCARD;
}

u64 Operand::constant(Type type) const {
  if (kind == NULL_REGISTER || kind == OFF) return 0;
  if (kind == REAL) {
    if (type.width == 64) return bits(real);
    if (type.kind == Type::BRAIN) return bits(f32(real)) >> 16;
    return type.width == 16 && (type.kind == Type::FLOAT || !type.paired) ? bits(f16(f32(real)))
                                                                          : bits(f32(real));
  }
  if (kind != INTEGER) unknown("an operand");
  // A literal has 32 bits: the upper half of a double, or an integer that its type extends.
  bool is_literal = name.starts_with("0x") && !(integer >> 32);
  if (is_literal && type.width == 64 && type.kind == Type::FLOAT) return integer << 32;
  return is_literal && type.width == 64 && type.kind == Type::SIGNED ? i32(integer) : integer;
}

Uniform::Uniform(const Operand& operand, Type type) : wide(type.is_wide()) {
  if (operand.kind == Operand::SCALAR) slot = operand.index;
  else constant = operand.constant(type);
}

Statement::Statement(Text text) : name(take_word(text)) {
  for (Text suffix : {"_dpp", "_sdwa", "_e32", "_e64"})
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  for (bool more = !text.empty(); more;) {
    Text word = take_word(text);
    more = unwrap(word, "", ",");
    operands.push_back(parse_operand(word));
  }
  while (!text.empty()) modifiers.emplace_back(take_word(text));
}

const Operand& Statement::operator[](size_t index) const {
  if (index >= operands.size()) unknown("this form of the instruction");
  return operands[index];
}

std::optional<std::string> Statement::take(Text modifier) {
  for (auto found = modifiers.begin(); found != modifiers.end(); found++) {
    if (Text(*found).substr(0, found->find(':')) != modifier) continue;
    std::string value = found->substr(lesser(modifier.size() + 1, found->size()));
    modifiers.erase(found);
    return value;
  }
  return std::nullopt;
}

i64 Statement::take_number(Text modifier, i64 absent) {
  auto value = take(modifier);
  return value ? number(*value) : absent;
}

u32 Statement::take_list(Text modifier, u32 absent, int width) {
  auto list = take(modifier);
  if (!list) return absent;
  u32 packed = 0;
  for (size_t i = 0; 2 * i + 1 < list->size(); i++) packed |= ((*list)[2 * i + 1] - '0') << width * i;
  return packed;
}

void Statement::refuse_the_rest() const {
  if (!modifiers.empty()) unknown(("the modifier " + modifiers[0]).c_str());
}
