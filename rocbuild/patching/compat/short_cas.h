// atomicCAS for 16 bits, which HIP has from ROCm 7.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/overloads.h>

template <int = 0>
__device__ inline unsigned short atomicCAS(unsigned short* to, unsigned short expected, unsigned short value) {
  return rocbuild::change_half_word(to, [=](unsigned short seen) { return seen == expected ? value : seen; });
}
#endif
