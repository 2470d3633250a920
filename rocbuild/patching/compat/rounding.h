// What the conversions between number formats have in common.
#pragma once
#include <hip/hip_version.h>

// Before ROCm 7, HIP's bfloat16 header does not compile as plain C++.
#if defined(__HIPCC__) || HIP_VERSION_MAJOR >= 7
#define ROCBUILD_HAS_HALVES
#include <cstdint>
#include <limits>
#include <type_traits>

// In this order: the others take the runtime's header for granted.
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

namespace rocbuild {

// The builtin refuses some of HIP's types.
template <class To, class From> __host__ __device__ inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "");
  To to;
  __builtin_memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

__host__ __device__ inline unsigned bits_of(float x) { return bit_cast<unsigned>(x); }
__host__ __device__ inline float float_of(unsigned bits) { return bit_cast<float>(bits); }

// Cuts a number to a float, and sets the last bit if anything was lost. Rounding that to a narrower
// format gives what rounding the number itself would.
__host__ __device__ inline float round_to_odd(float x) { return x; }

__host__ __device__ inline float round_to_odd(double x) {
  const float nearest = float(x);
  if (double(nearest) == x || x != x) return nearest;
  const bool overshot = __builtin_fabs(double(nearest)) > __builtin_fabs(x);
  return float_of((bits_of(nearest) - overshot) | 1);
}

template <class T, std::enable_if_t<std::is_integral<T>::value, int> = 0>
__host__ __device__ inline float round_to_odd(T x) {
  const unsigned long long size = x < 0 ? 0ull - x : x;
  const int lost = size >> 24 ? 40 - __builtin_clzll(size) : 0;
  const unsigned long long kept = size >> lost;
  const float odd = float((kept | (kept << lost != size)) << lost);
  return x < 0 ? -odd : odd;
}

// Towards zero, and into the type's range. NaN gives 0, or for 64 bits the top bit alone.
template <class T> __host__ __device__ inline T to_integer(float x) {
  constexpr T least = std::numeric_limits<T>::min(), most = std::numeric_limits<T>::max();
  if (x != x) return sizeof(T) == 8 ? T(1ull << 63) : 0;
  return x <= float(least) ? least : x >= float(most) ? most : T(x);
}

}  // namespace rocbuild
#endif
