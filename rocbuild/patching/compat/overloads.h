// Functions that HIP has, for the types that only CUDA has them for.
// Each is a template, so it yields to any function that HIP comes to have.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/halves.h>

template <class T, std::enable_if_t<std::is_class<T>::value, int> = 0>
__device__ inline T __ldg(const T* from) {
  return *from;
}

ROCBUILD_FOR_PAIRS(__hmax2, __hmax)
ROCBUILD_FOR_PAIRS(__hmin2, __hmin)

namespace rocbuild {
// Returns the word as it was.
template <class Change> __device__ inline unsigned change_atomically(unsigned* word, Change change) {
  unsigned seen = *word, expected;
  do {
    expected = seen;
    seen = atomicCAS(word, expected, change(expected));
  } while (seen != expected);
  return seen;
}

template <class T, class Change> __device__ inline T change_half_word(T* part, Change change) {
  const unsigned offset = reinterpret_cast<uintptr_t>(part) & 2, shift = 8 * offset;
  const auto own = [=](unsigned word) { return bit_cast<T>(static_cast<unsigned short>(word >> shift)); };
  const auto changed = [=](unsigned word) {
    return (word & ~(0xffffu << shift)) | unsigned(bit_cast<unsigned short>(change(own(word)))) << shift;
  };
  return own(change_atomically(reinterpret_cast<unsigned*>(reinterpret_cast<char*>(part) - offset), changed));
}
}  // namespace rocbuild

template <class T> __device__ inline rocbuild::if_pair<T> atomicAdd(T* to, std::common_type_t<T> value) {
  const auto add = [=](unsigned word) {
    return rocbuild::bit_cast<unsigned>(__hadd2(rocbuild::bit_cast<T>(word), value));
  };
  return rocbuild::bit_cast<T>(rocbuild::change_atomically(reinterpret_cast<unsigned*>(to), add));
}

template <class T> __device__ inline rocbuild::if_scalar<T> atomicAdd(T* to, std::common_type_t<T> value) {
  return rocbuild::change_half_word(to, [=](T seen) { return __hadd(seen, value); });
}
#endif
