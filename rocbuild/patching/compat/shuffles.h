// Shuffles of class types, such as at::Half, which converts to several of the types that HIP shuffles.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/lanes.h>

template <class T, std::enable_if_t<std::is_class<T>::value, int> = 0>
__device__ inline T __shfl(T value, int lane, int width = warpSize) {
  return rocbuild::each_word(value, [=](int word) { return __shfl(word, lane, width); });
}

template <class T, std::enable_if_t<std::is_class<T>::value, int> = 0>
__device__ inline T __shfl_up(T value, unsigned delta, int width = warpSize) {
  return rocbuild::each_word(value, [=](int word) { return __shfl_up(word, delta, width); });
}

template <class T, std::enable_if_t<std::is_class<T>::value, int> = 0>
__device__ inline T __shfl_down(T value, unsigned delta, int width = warpSize) {
  return rocbuild::each_word(value, [=](int word) { return __shfl_down(word, delta, width); });
}

template <class T, std::enable_if_t<std::is_class<T>::value, int> = 0>
__device__ inline T __shfl_xor(T value, int bits, int width = warpSize) {
  return rocbuild::each_word(value, [=](int word) { return __shfl_xor(word, bits, width); });
}
#endif
