// CUDA's FP8 types, in CUDA's formats on every card. HIP's own are missing from some releases, and on
// gfx942 have another bias, so that the same byte would mean half as much.
#pragma once
#include <rocbuild/halves.h>

#ifdef ROCBUILD_HAS_HALVES
typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

namespace rocbuild {
namespace fp8 {

typedef __nv_fp8_interpretation_t Format;
typedef __nv_saturation_t Saturation;

__host__ __device__ inline unsigned char encode(float x, Saturation saturation, Format format) {
  const bool is_e4m3 = format == __NV_E4M3;
  const unsigned digits = is_e4m3 ? 3 : 2, bias = is_e4m3 ? 7 : 15, largest = is_e4m3 ? 0x7e : 0x7b;
  const unsigned sign = bits_of(x) >> 31 << 7, size = bits_of(x) & 0x7fffffff, lost = 23 - digits;
  if (size > 0x7f800000) return 0x7f;
  if (size < (128 - bias) << 23) {  // subnormal
    return sign | unsigned(__builtin_rintf(float_of(size) * float(1u << (bias - 1 + digits))));
  }
  const unsigned rounded = (size + (1u << (lost - 1)) - 1 + (size >> lost & 1)) >> lost;
  const unsigned code = rounded - ((127 - bias) << digits);
  // After the largest comes E5M2's infinity, or E4M3's NaN.
  return sign | (code <= largest ? code : largest + (saturation == __NV_NOSAT));
}

__host__ __device__ inline float decode(unsigned char code, Format format) {
  if (format == __NV_E5M2) return __half2float(bit_cast<__half>(static_cast<unsigned short>(code << 8)));
  const unsigned size = code & 0x7f;
  if (size == 0x7f) return __builtin_nanf("");
  const float value = size < 8 ? float(size) / 512 : float_of((size + (120 << 3)) << 20);
  return code >> 7 ? -value : value;
}

// Whatever can be encoded, as floats.
template <class T, std::enable_if_t<std::is_arithmetic<T>::value, int> = 0>
__host__ __device__ inline float wide(T x) {
  return round_to_odd(x);
}
__host__ __device__ inline float wide(__half x) { return __half2float(x); }
__host__ __device__ inline float wide(__hip_bfloat16 x) { return __bfloat162float(x); }
__host__ __device__ inline float2 wide2(float2 x) { return x; }
__host__ __device__ inline float2 wide2(double2 x) { return make_float2(wide(x.x), wide(x.y)); }
__host__ __device__ inline float2 wide2(__half2 x) { return make_float2(__low2float(x), __high2float(x)); }
__host__ __device__ inline float2 wide2(__hip_bfloat162 x) { return __bfloat1622float2(x); }

__host__ __device__ inline unsigned short encode2(float2 x, Saturation saturation, Format format) {
  return encode(x.x, saturation, format) | encode(x.y, saturation, format) << 8;
}
__host__ __device__ inline float2 decode2(unsigned short codes, Format format) {
  return make_float2(decode(codes, format), decode(codes >> 8, format));
}
__host__ __device__ inline __half2 to_half2(float2 x) { return __floats2half2_rn(x.x, x.y); }

template <Format format> struct One {
  __nv_fp8_storage_t __x;
  One() = default;
  template <class T, class = decltype(wide(std::declval<T>()))>
  __host__ __device__ explicit One(T x) : __x(encode(wide(x), __NV_SATFINITE, format)) {}
  __host__ __device__ explicit operator float() const { return decode(__x, format); }
  __host__ __device__ explicit operator double() const { return float(*this); }
  __host__ __device__ explicit operator bool() const { return __x & 0x7f; }
  __host__ __device__ explicit operator __half() const { return __float2half(float(*this)); }
  __host__ __device__ explicit operator __hip_bfloat16() const { return __float2bfloat16(float(*this)); }
  template <class T, std::enable_if_t<std::is_integral<T>::value, int> = 0>
  __host__ __device__ explicit operator T() const {
    return to_integer<T>(float(*this));
  }
};

template <Format format> struct Two {
  __nv_fp8x2_storage_t __x;
  Two() = default;
  template <class T, class = decltype(wide2(std::declval<T>()))>
  __host__ __device__ explicit Two(T x) : __x(encode2(wide2(x), __NV_SATFINITE, format)) {}
  __host__ __device__ explicit operator float2() const { return decode2(__x, format); }
  __host__ __device__ explicit operator __half2() const { return to_half2(decode2(__x, format)); }
};

template <Format format> struct Four {
  __nv_fp8x4_storage_t __x;
  Four() = default;
  template <class T>
  __host__ __device__ Four(T low, T high)
      : __x(Two<format>(low).__x | unsigned(Two<format>(high).__x) << 16) {}
  __host__ __device__ explicit Four(float4 x) : Four(make_float2(x.x, x.y), make_float2(x.z, x.w)) {}
  __host__ __device__ explicit Four(double4 x) : Four(make_double2(x.x, x.y), make_double2(x.z, x.w)) {}
  __host__ __device__ explicit operator float4() const {
    const float2 low = decode2(__x, format), high = decode2(__x >> 16, format);
    return make_float4(low.x, low.y, high.x, high.y);
  }
};

}  // namespace fp8
}  // namespace rocbuild

typedef rocbuild::fp8::One<__NV_E4M3> __nv_fp8_e4m3;
typedef rocbuild::fp8::One<__NV_E5M2> __nv_fp8_e5m2;
typedef rocbuild::fp8::Two<__NV_E4M3> __nv_fp8x2_e4m3;
typedef rocbuild::fp8::Two<__NV_E5M2> __nv_fp8x2_e5m2;
typedef rocbuild::fp8::Four<__NV_E4M3> __nv_fp8x4_e4m3;
typedef rocbuild::fp8::Four<__NV_E5M2> __nv_fp8x4_e5m2;

#define ROCBUILD_TO_FP8(ONE, TWO, RAW, RAW2, TYPE, TYPE2)                             \
  __host__ __device__ inline __nv_fp8_storage_t ONE(RAW x, __nv_saturation_t how,     \
                                                    __nv_fp8_interpretation_t to) {   \
    return rocbuild::fp8::encode(rocbuild::fp8::wide(TYPE(x)), how, to);              \
  }                                                                                   \
  __host__ __device__ inline __nv_fp8x2_storage_t TWO(RAW2 x, __nv_saturation_t how,  \
                                                      __nv_fp8_interpretation_t to) { \
    return rocbuild::fp8::encode2(rocbuild::fp8::wide2(TYPE2(x)), how, to);           \
  }
ROCBUILD_TO_FP8(__nv_cvt_float_to_fp8, __nv_cvt_float2_to_fp8x2, float, float2, float, float2)
ROCBUILD_TO_FP8(__nv_cvt_double_to_fp8, __nv_cvt_double2_to_fp8x2, double, double2, double, double2)
ROCBUILD_TO_FP8(__nv_cvt_halfraw_to_fp8, __nv_cvt_halfraw2_to_fp8x2, __half_raw, __half2_raw, __half, __half2)
ROCBUILD_TO_FP8(__nv_cvt_bfloat16raw_to_fp8, __nv_cvt_bfloat16raw2_to_fp8x2, __hip_bfloat16_raw,
                __hip_bfloat162_raw, __hip_bfloat16, __hip_bfloat162)

__host__ __device__ inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x,
                                                              __nv_fp8_interpretation_t from) {
  return __float2half(rocbuild::fp8::decode(x, from));
}
__host__ __device__ inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x,
                                                                  __nv_fp8_interpretation_t from) {
  return rocbuild::fp8::to_half2(rocbuild::fp8::decode2(x, from));
}
#endif
