// CUDA's names and functions for half and bfloat16 that HIP lacks.
// Each function is a template, so it yields to any that HIP comes to have.
#pragma once
#include <rocbuild/rounding.h>

#ifdef ROCBUILD_HAS_HALVES
typedef __half nv_half;
typedef __half __nv_half;
typedef __half2 nv_half2;
typedef __half2 __nv_half2;
typedef __hip_bfloat16 nv_bfloat16;
typedef __hip_bfloat162 nv_bfloat162;
typedef __hip_bfloat16_raw __nv_bfloat16_raw;
typedef __hip_bfloat162_raw __nv_bfloat162_raw;
#endif

#ifdef __HIPCC__
namespace rocbuild {

enum class Round { nearest, to_zero, down, up };

template <Round how, class T> __host__ __device__ inline __hip_bfloat16 to_bfloat16(T number) {
  const float x = round_to_odd(number);
  const unsigned kept = bits_of(x) >> 16, lost = bits_of(x) & 0xffff;
  bool grows = false;
  if (how == Round::nearest) grows = lost + (kept & 1) > 0x8000;
  if (how == Round::down) grows = lost && kept >> 15;
  if (how == Round::up) grows = lost && !(kept >> 15);
  return bit_cast<__hip_bfloat16>(static_cast<unsigned short>(x != x ? 0x7fff : kept + grows));
}

template <class T>
using if_scalar =
    std::enable_if_t<std::is_same<T, __half>::value || std::is_same<T, __hip_bfloat16>::value, T>;
template <class T>
using if_pair =
    std::enable_if_t<std::is_same<T, __half2>::value || std::is_same<T, __hip_bfloat162>::value, T>;

// The casts may be turned off, as torch's flags do.
__device__ inline float widened(__half x) { return __half2float(x); }
__device__ inline float widened(__hip_bfloat16 x) { return __bfloat162float(x); }
__device__ inline __half narrowed_like(__half, float x) { return __float2half(x); }
__device__ inline __hip_bfloat16 narrowed_like(__hip_bfloat16, float x) {
  return to_bfloat16<Round::nearest>(x);
}

template <class Pair>
using Element = std::conditional_t<std::is_same<Pair, __half2>::value, __half, __hip_bfloat16>;

template <class Pair> __device__ inline Element<Pair> element(Pair pair, int index) {
  return bit_cast<Element<Pair>>(static_cast<unsigned short>(bit_cast<unsigned>(pair) >> 16 * index));
}

template <class Apply, class Pair, class... Pairs>
__device__ inline Pair each_element(Apply apply, Pair first, Pairs... others) {
  return Pair(apply(element(first, 0), element(others, 0)...),
              apply(element(first, 1), element(others, 1)...));
}

}  // namespace rocbuild

// Conversions

#define ROCBUILD_TO_BFLOAT16(NAME, TYPE, HOW)                                 \
  template <int = 0> __host__ __device__ inline __hip_bfloat16 NAME(TYPE x) { \
    return rocbuild::to_bfloat16<rocbuild::Round::HOW>(x);                    \
  }
#define ROCBUILD_FROM_BFLOAT16(NAME, TYPE, ROUND)                             \
  template <int = 0> __host__ __device__ inline TYPE NAME(__hip_bfloat16 x) { \
    return rocbuild::to_integer<TYPE>(ROUND(__bfloat162float(x)));            \
  }
#define ROCBUILD_BOTH_WAYS(NAME, TYPE)                                   \
  ROCBUILD_TO_BFLOAT16(__##NAME##2bfloat16_rn, TYPE, nearest)            \
  ROCBUILD_TO_BFLOAT16(__##NAME##2bfloat16_rz, TYPE, to_zero)            \
  ROCBUILD_TO_BFLOAT16(__##NAME##2bfloat16_rd, TYPE, down)               \
  ROCBUILD_TO_BFLOAT16(__##NAME##2bfloat16_ru, TYPE, up)                 \
  ROCBUILD_FROM_BFLOAT16(__bfloat162##NAME##_rn, TYPE, __builtin_rintf)  \
  ROCBUILD_FROM_BFLOAT16(__bfloat162##NAME##_rz, TYPE, __builtin_truncf) \
  ROCBUILD_FROM_BFLOAT16(__bfloat162##NAME##_rd, TYPE, __builtin_floorf) \
  ROCBUILD_FROM_BFLOAT16(__bfloat162##NAME##_ru, TYPE, __builtin_ceilf)
ROCBUILD_BOTH_WAYS(short, short)
ROCBUILD_BOTH_WAYS(ushort, unsigned short)
ROCBUILD_BOTH_WAYS(int, int)
ROCBUILD_BOTH_WAYS(uint, unsigned)
ROCBUILD_BOTH_WAYS(ll, long long)
ROCBUILD_BOTH_WAYS(ull, unsigned long long)
ROCBUILD_TO_BFLOAT16(__float2bfloat16_rn, float, nearest)
ROCBUILD_TO_BFLOAT16(__float2bfloat16_rz, float, to_zero)
ROCBUILD_TO_BFLOAT16(__float2bfloat16_rd, float, down)
ROCBUILD_TO_BFLOAT16(__float2bfloat16_ru, float, up)
ROCBUILD_FROM_BFLOAT16(__bfloat162char_rz, signed char, __builtin_truncf)
ROCBUILD_FROM_BFLOAT16(__bfloat162uchar_rz, unsigned char, __builtin_truncf)

template <int = 0>
__host__ __device__ inline __hip_bfloat162 make_bfloat162(__hip_bfloat16 x, __hip_bfloat16 y) {
  return __hip_bfloat162(x, y);
}
template <int = 0> __host__ __device__ inline __hip_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return __float22bfloat162_rn(make_float2(x, y));
}
template <int = 0> __host__ __device__ inline __hip_bfloat162 __float2bfloat162_rn(float x) {
  return __float22bfloat162_rn(make_float2(x, x));
}
template <int = 0> __host__ __device__ inline __half __double2half(double x) {
  return __float2half(rocbuild::round_to_odd(x));
}
template <int = 0> __host__ __device__ inline signed char __half2char_rz(__half x) {
  return rocbuild::to_integer<signed char>(__half2float(x));
}
template <int = 0> __host__ __device__ inline unsigned char __half2uchar_rz(__half x) {
  return rocbuild::to_integer<unsigned char>(__half2float(x));
}

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)

// Arithmetic, for both formats

#define ROCBUILD_FOR_PAIRS(NAME, FOR_SCALARS)                                                            \
  template <class T, class... Rest> __device__ inline rocbuild::if_pair<T> NAME(T first, Rest... rest) { \
    return rocbuild::each_element([](auto... x) { return FOR_SCALARS(x...); }, first, rest...);          \
  }

#if HIP_VERSION_MAJOR < 7
// These must not be fused with their neighbours.
#define ROCBUILD_UNFUSED(NAME, FOR_PAIRS, OPERATOR)                            \
  template <class T> __device__ inline rocbuild::if_scalar<T> NAME(T a, T b) { \
    _Pragma("clang fp contract(off)") return rocbuild::narrowed_like(          \
        a, rocbuild::widened(a) OPERATOR rocbuild::widened(b));                \
  }                                                                            \
  ROCBUILD_FOR_PAIRS(FOR_PAIRS, NAME)
ROCBUILD_UNFUSED(__hadd_rn, __hadd2_rn, +)
ROCBUILD_UNFUSED(__hsub_rn, __hsub2_rn, -)
ROCBUILD_UNFUSED(__hmul_rn, __hmul2_rn, *)
#endif

template <class T> __device__ inline rocbuild::if_scalar<T> __hfma_relu(T a, T b, T c) {
  const T sum = __hfma(a, b, c);
  return rocbuild::widened(sum) <= 0 ? rocbuild::narrowed_like(a, 0) : sum;
}
ROCBUILD_FOR_PAIRS(__hfma2_relu, __hfma_relu)

template <class T> __device__ inline rocbuild::if_scalar<T> htanh(T x) {
  return rocbuild::narrowed_like(x, tanhf(rocbuild::widened(x)));
}
ROCBUILD_FOR_PAIRS(h2tanh, htanh)
#endif
