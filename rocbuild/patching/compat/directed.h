// Arithmetic on floats that rounds up, down or towards zero. HIP's only rounds to the nearest.
#pragma once
#ifdef __HIPCC__
#include <hip/hip_runtime.h>

namespace rocbuild {

// The least float that is not below x + rest, where `rest` is too small to change x.
__device__ inline float round_up(double x, double rest = 0) {
  const float nearest = float(x);
  return nearest < x || (nearest == x && rest > 0) ? nextafterf(nearest, __builtin_inff()) : nearest;
}

// A product of floats is exact as a double, and Knuth's two-sum gives what the addition loses.
__device__ inline float fma_up(float a, float b, float c) {
  const double product = double(a) * b, sum = product + c, added = sum - product;
  return round_up(sum, (product - (sum - added)) + (c - added));
}

__device__ inline float nearer_to_zero(float down, float up) { return down > 0 ? down : up; }

}  // namespace rocbuild

#define ROCBUILD_DIRECTED(NAME, UP, NEGATED_UP, ...)                                                  \
  template <int = 0> __device__ inline float NAME##_ru(__VA_ARGS__) { return rocbuild::UP; }          \
  template <int = 0> __device__ inline float NAME##_rd(__VA_ARGS__) { return -rocbuild::NEGATED_UP; } \
  template <int = 0> __device__ inline float NAME##_rz(__VA_ARGS__) {                                 \
    return rocbuild::nearer_to_zero(-rocbuild::NEGATED_UP, rocbuild::UP);                             \
  }
ROCBUILD_DIRECTED(__fadd, fma_up(a, 1, b), fma_up(a, -1, -b), float a, float b)
ROCBUILD_DIRECTED(__fsub, fma_up(a, 1, -b), fma_up(a, -1, b), float a, float b)
ROCBUILD_DIRECTED(__fmaf, fma_up(a, b, c), fma_up(-a, b, -c), float a, float b, float c)
ROCBUILD_DIRECTED(__fmul, round_up(double(a) * b), round_up(-double(a) * b), float a, float b)
// As doubles, these equal a float only if they are exact.
ROCBUILD_DIRECTED(__fdiv, round_up(double(a) / b), round_up(-double(a) / b), float a, float b)
ROCBUILD_DIRECTED(__frcp, round_up(1.0 / a), round_up(-1.0 / a), float a)
ROCBUILD_DIRECTED(__fsqrt, round_up(sqrt(double(a))), round_up(-sqrt(double(a))), float a)
#endif
