// What the functions that work across lanes have in common.
#pragma once
#ifdef __HIPCC__
#include <hip/hip_runtime.h>

#include <type_traits>

namespace rocbuild {

template <class T, class Move> __device__ inline T each_word(T value, Move move) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, static_cast<const void*>(&value), sizeof(T));
#pragma unroll
  for (int& word : words) word = move(word);
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

// The lanes of a wave run in step, so this only keeps their memory accesses in order.
__device__ inline void sync_lanes() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

}  // namespace rocbuild
#endif
