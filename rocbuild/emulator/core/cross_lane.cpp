// Instructions that move data between lanes.
#include "decode.h"

namespace {

constexpr int NO_LANE = -1;

int in_row(int lane, int position) {
  return position >= 0 && position < 16 ? (lane & ~15) + position : NO_LANE;
}

// The lane that a lane reads, given the modifier's value.
struct Pattern {
  Text modifier;
  int (*source)(int lane, int n);
  int list_width = 0;
};

constexpr Pattern PATTERNS[] = {
    {"quad_perm", [](int lane, int list) { return (lane & ~3) + (list >> lane % 4 * 2 & 3); }, 2},
    {"dpp8", [](int lane, int list) { return (lane & ~7) + (list >> lane % 8 * 3 & 7); }, 3},
    {"row_shl", [](int lane, int n) { return in_row(lane, lane % 16 + n); }},
    {"row_shr", [](int lane, int n) { return in_row(lane, lane % 16 - n); }},
    {"row_ror", [](int lane, int n) { return in_row(lane, (lane - n) & 15); }},
    {"row_share", [](int lane, int n) { return in_row(lane, n); }},
    {"row_newbcast", [](int lane, int n) { return in_row(lane, n); }},
    {"row_xmask", [](int lane, int n) { return lane ^ n; }},
    {"row_mirror", [](int lane, int) { return lane ^ 15; }},
    {"row_half_mirror", [](int lane, int) { return lane ^ 7; }},
    {"row_bcast", [](int lane, int last) { return (lane & ~last) - 1; }},
    {"wave_shl", [](int lane, int) { return lane < 63 ? lane + 1 : NO_LANE; }},
    {"wave_shr", [](int lane, int) { return lane - 1; }},
    {"wave_rol", [](int lane, int) { return (lane + 1) & 63; }},
    {"wave_ror", [](int lane, int) { return (lane - 1) & 63; }},
};

// Each active lane takes the value of the lane that `source` names, or zero if that one is inactive.
template <class F> Decoded pull(int to, int from, F source) {
  return instruction([=](Wave& wave) {
    Row values = wave.v[from];
    u64 exec = wave.exec();
    for (int lane : Lanes{exec}) {
      int other = source(wave, lane);
      wave.v[to][lane] = exec >> other & 1 ? values[other] : 0;
    }
  });
}

// The disassembler spells ds_swizzle's offset as one of several macros. Each is a mask to and, or and xor.
Decoded swizzle(Statement& statement) {
  std::string macro = statement.take("offset").value_or("0");
  int to = statement[0].row(), from = statement[1].row();
  std::vector<int> numbers;
  for (size_t at = 0; (at = macro.find(',', at) + 1);) numbers.push_back(number(macro.substr(at)));
  if (contains(macro, "QUAD_PERM"))
    return pull(to, from, [=](Wave&, int lane) { return (lane & ~3) + numbers[lane % 4]; });

  int kept = 31, set = 0, flipped = 0;
  if (contains(macro, "SWAP")) {
    flipped = numbers[0];
  } else if (contains(macro, "REVERSE")) {
    flipped = numbers[0] - 1;
  } else if (contains(macro, "BROADCAST")) {
    kept = 32 - numbers[0], set = numbers[1];
  } else if (contains(macro, "BITMASK_PERM")) {
    kept = 0;
    for (char bit : macro.substr(macro.find('"') + 1, 5))
      kept = 2 * kept + (bit == 'p' || bit == 'i'), flipped = 2 * flipped + (bit == '1' || bit == 'i');
  } else if (macro == "0") {
    kept = 0;
  } else {
    unknown("this swizzle");
  }
  return pull(to, from, [=](Wave&, int lane) { return ((lane & (kept | 32)) | set) ^ flipped; });
}

Decoded permute_rows(Statement& statement, int other_row) {
  int to = statement[0].row(), from = statement[1].row();
  Uniform low(statement[2], TYPE<u32>), high(statement[3], TYPE<u32>);
  u32 options = statement.take_list("op_sel");
  return instruction([=](Wave& wave) {
    Dpp dpp{{}, ~u64(0), bool(options & 2), bool(options & 1)};
    u64 positions = Pair<u32>(low.read(wave), high.read(wave)).raw;
    for (int lane = 0; lane < LANES; lane++)
      dpp.source[lane] = in_row(lane ^ other_row, field(positions, lane % 16 * 4, 4));
    Row values;
    for (int lane : Lanes{dpp.gather(wave.v[from], values, wave.exec())}) wave.v[to][lane] = values[lane];
  });
}

Decoded permute(Statement& statement, bool backwards, u32 generation) {
  int to = statement[0].row(), addresses = statement[1].row(), from = statement[2].row();
  u32 offset = statement.take_number("offset");
  // From gfx10 on, the halves of a 64-lane wave are permuted apart.
  int reach = generation > 9 ? 31 : 63;
  auto other = [=](Wave& wave, int lane) {
    return (lane & ~reach) | ((wave.v[addresses][lane] + offset) / 4 & reach);
  };
  if (backwards) return pull(to, from, other);
  return instruction([=](Wave& wave) {
    Row values = {};
    for (int lane : Lanes{wave.exec()}) values[other(wave, lane)] = wave.v[from][lane];
    for (int lane : Lanes{wave.exec()}) wave.v[to][lane] = values[lane];
  });
}

Decoded swap(const Statement& statement) {
  int a = statement[0].row(), b = statement[1].row();
  int a_shift = 16 * statement[0].high_half, b_shift = 16 * statement[1].high_half;
  u32 mask = statement.name == "v_swap_b16" ? 0xffff : ~0u;
  return instruction([=](Wave& wave) {
    for (int lane : Lanes{wave.exec()}) {
      u32 difference = (wave.v[a][lane] >> a_shift ^ wave.v[b][lane] >> b_shift) & mask;
      wave.v[a][lane] ^= difference << a_shift;
      wave.v[b][lane] ^= difference << b_shift;
    }
  });
}

}  // namespace

std::optional<Dpp> Dpp::take(Statement& statement) {
  for (const Pattern& pattern : PATTERNS) {
    int n = pattern.list_width ? statement.take_list(pattern.modifier, -1, pattern.list_width)
                               : statement.take_number(pattern.modifier, -1);
    if (n < 0) continue;
    Dpp dpp = {};
    u32 rows = statement.take_number("row_mask", 15), banks = statement.take_number("bank_mask", 15);
    dpp.zero_fills = statement.take("bound_ctrl") || pattern.modifier == "dpp8";
    dpp.reads_inactive = statement.take_number("fi");
    for (int lane = 0; lane < LANES; lane++) {
      dpp.source[lane] = pattern.source(lane, n);
      dpp.written_lanes |= u64(rows >> lane / 16 & banks >> lane / 4 % 4 & 1) << lane;
    }
    return dpp;
  }
  return std::nullopt;
}

u64 Dpp::gather(const Row& from, Row& to, u64 exec) const {
  u64 written = exec & written_lanes;
  for (int lane : Lanes{written}) {
    bool valid = source[lane] != NO_LANE && (reads_inactive || exec >> source[lane] & 1);
    to[lane] = valid ? from[source[lane]] : 0;
    if (!valid && !zero_fills) written &= ~(u64(1) << lane);
  }
  return written;
}

Decoded decode_cross_lane(Statement& statement, const Card& card) {
  const std::string& name = statement.name;
  if (name == "ds_bpermute_b32") return permute(statement, true, card.generation());
  if (name == "ds_permute_b32") return permute(statement, false, card.generation());
  if (name == "ds_swizzle_b32") return swizzle(statement);
  if (name == "v_permlane16_b32") return permute_rows(statement, 0);
  if (name == "v_permlanex16_b32") return permute_rows(statement, 16);
  if (name == "v_permlane64_b32")
    return instruction([to = statement[0].row(), from = statement[1].row()](Wave& wave) {
      Row values = wave.v[from];
      for (int lane : Lanes{wave.size == 64 ? wave.exec() : 0}) wave.v[to][lane] = values[lane ^ 32];
    });
  if (name == "v_swap_b32" || name == "v_swap_b16") return swap(statement);
  if (name == "v_readfirstlane_b32")
    return instruction([to = statement[0].destination_slot(), from = statement[1].row()](Wave& wave) {
      wave.s[to] = wave.v[from][wave.exec() ? *Lanes{wave.exec()} : 0];
    });
  if (name == "v_readlane_b32")
    return instruction([to = statement[0].destination_slot(), from = statement[1].row(),
                        lane = Uniform(statement[2], TYPE<u32>)](Wave& wave) {
      wave.s[to] = wave.v[from][lane.read(wave) & (wave.size - 1)];
    });
  if (name == "v_writelane_b32")
    return instruction([to = statement[0].row(), from = Uniform(statement[1], TYPE<u32>),
                        lane = Uniform(statement[2], TYPE<u32>)](Wave& wave) {
      wave.v[to][lane.read(wave) & (wave.size - 1)] = from.read(wave);
    });
  return nullptr;
}
