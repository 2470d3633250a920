// The form of the table in semantics.cpp. An entry is a plain function, whose types say how the
// instruction's operands are read and its results written:
//
//   - a `bool` is a lane's bit of a mask, or SCC in a scalar instruction;
//   - a `Flagged` result has such a bit beside its value;
//   - a parameter that the assembly does not name is VCC or SCC if it is a `bool`, else the destination.
#pragma once
#include <string_view>
#include <utility>

#include "wave.h"

// Parameters that are not operands: the lane's number, and bits from the opcode or its modifiers.
struct Lane {
  u32 id;
};
struct Control {
  u32 bits;
};

struct Type {
  enum Kind : u8 { NONE, UNSIGNED, SIGNED, FLOAT, BRAIN, BIT, LANE, CONTROL } kind = NONE;
  u8 width = 0;
  bool paired = false;

  bool is_wide() const { return width << paired == 64; }
};

template <class T> constexpr Type TYPE = {std::is_signed_v<T> ? Type::SIGNED : Type::UNSIGNED, WIDTH<T>};
template <> inline constexpr Type TYPE<f16> = {Type::FLOAT, 16};
template <> inline constexpr Type TYPE<f32> = {Type::FLOAT, 32};
template <> inline constexpr Type TYPE<f64> = {Type::FLOAT, 64};
template <> inline constexpr Type TYPE<bf16> = {Type::BRAIN, 16};
template <> inline constexpr Type TYPE<bool> = {Type::BIT};
template <> inline constexpr Type TYPE<Lane> = {Type::LANE};
template <> inline constexpr Type TYPE<Control> = {Type::CONTROL, 32};
template <class T> constexpr Type TYPE<Pair<T>> = {TYPE<T>.kind, WIDTH<T>, true};

constexpr int MAX_SOURCES = 4;

// Computes 32 lanes from `first` on. The result's rows are its lower half, its upper half and its flag.
using VectorFunction = void (*)(Row* result, const Row* const* sources, int first);
using ScalarFunction = Flagged<u64> (*)(const u64* sources);

struct Entry {
  // Separated by spaces, since the generations spell one instruction differently.
  const char* names;
  Type result;
  bool has_flag;
  int source_count;
  Type sources[MAX_SOURCES];
  VectorFunction vector;
  ScalarFunction scalar;
};

// Ends with an entry that has no names.
extern const Entry TABLE[];
const Entry* find_entry(std::string_view name);

namespace table {

template <class R> struct Outcome {
  static constexpr Type type = TYPE<R>;
  static constexpr bool has_flag = false;
  static Flagged<u64> of(R result) { return {bits(result), false}; }
};
template <> struct Outcome<bool> {
  static constexpr Type type = {};
  static constexpr bool has_flag = true;
  static Flagged<u64> of(bool result) { return {0, result}; }
};
template <class T> struct Outcome<Flagged<T>> {
  static constexpr Type type = TYPE<T>;
  static constexpr bool has_flag = true;
  static Flagged<u64> of(Flagged<T> result) { return {bits(result.value), result.flag}; }
};

template <class T> [[gnu::always_inline]] inline T load(const Row* rows, int lane) {
  if constexpr (std::is_same_v<T, Lane>) return {u32(lane)};
  else if constexpr (std::is_same_v<T, bool>) return rows[0][lane] != 0;
  else if constexpr (sizeof(T) == 8) return from_bits<T>(rows[0][lane] | u64(rows[1][lane]) << 32);
  else return from_bits<T>(rows[0][lane]);
}

template <class F, class Call = decltype(&F::operator())> struct Adapter;

template <class F, class R, class... A> struct Adapter<F, R (F::*)(A...) const> {
  using Result = Outcome<R>;

  template <size_t... n>
  [[gnu::flatten]] static void over_lanes(Row* __restrict result, const Row* const* sources, int first) {
    const Row* const rows[] = {sources[n]...};
    // Left to itself, clang takes conversions of f16 to be too dear to vectorise.
#pragma clang loop vectorize_width(16)
    for (long i = 0; i < 32; i++) {
      auto [value, flag] = Result::of(F{}(load<A>(rows[n], first + i)...));
      if constexpr (Result::type.width) result[0][first + i] = value;
      if constexpr (Result::type.width << Result::type.paired == 64) result[1][first + i] = value >> 32;
      if constexpr (Result::has_flag) result[2][first + i] = flag;
    }
  }

  template <size_t... n> static Flagged<u64> once(const u64* sources) {
    return Result::of(F{}(from_bits<A>(sources[n])...));
  }

  template <bool is_vector> static constexpr Entry entry(const char* names) {
    Entry made = {names, Result::type, Result::has_flag, sizeof...(A), {TYPE<A>...}};
    [&]<size_t... n>(std::index_sequence<n...>) {
      if constexpr (is_vector) made.vector = over_lanes<n...>;
      else made.scalar = once<n...>;
    }(std::index_sequence_for<A...>{});
    return made;
  }

  struct OnPairs {
    Pair<R> operator()(Pair<A>... pairs) const { return {F{}(pairs.low()...), F{}(pairs.high()...)}; }
  };
};

template <class F> constexpr Entry scalar(const char* names, F) {
  return Adapter<F>::template entry<false>(names);
}
template <class F> constexpr Entry vector(const char* names, F) {
  return Adapter<F>::template entry<true>(names);
}
// Applies the function to the low halves of its operands, and to the high halves.
template <class F> constexpr Entry packed(const char* names, F) {
  return vector(names, typename Adapter<F>::OnPairs{});
}

}  // namespace table
