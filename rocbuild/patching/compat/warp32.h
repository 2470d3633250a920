// CUDA's warp functions, for warps of 32. Each half of a wave of 64 is a warp of its own.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/lanes.h>

namespace rocbuild {
namespace warp32 {

// A bit for each lane of the warp. A mask for a whole wave has those in one of its halves.
struct Mask {
  unsigned bits;
  template <class T>
  __device__ Mask(T mask) : bits(unsigned(mask) | unsigned(sizeof(T) > 4 ? uint64_t(mask) >> 32 : 0)) {}
};

__device__ inline unsigned lane_id() { return __lane_id() % 32; }
__device__ inline unsigned warp_id() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32;
}
__device__ inline unsigned lanemask_lt() { return (1u << lane_id()) - 1; }
__device__ inline unsigned lanemask_le() { return (2u << lane_id()) - 1; }
__device__ inline unsigned lanemask_gt() { return ~lanemask_le(); }
__device__ inline unsigned lanemask_ge() { return ~lanemask_lt(); }
__device__ inline void syncwarp(Mask = ~0u) { sync_lanes(); }

// Votes

__device__ inline unsigned ballot(int vote) { return unsigned(__ballot(vote) >> (__lane_id() & 32)); }
__device__ inline unsigned activemask() { return ballot(true); }
__device__ inline int any(int vote) { return ballot(vote) != 0; }
__device__ inline int all(int vote) { return ballot(!vote) == 0; }
__device__ inline unsigned ballot_sync(Mask mask, int vote) { return ballot(vote) & mask.bits; }
__device__ inline int any_sync(Mask mask, int vote) { return ballot_sync(mask, vote) != 0; }
__device__ inline int all_sync(Mask mask, int vote) { return ballot_sync(mask, !vote) == 0; }
__device__ inline int uni_sync(Mask mask, int vote) { return all_sync(mask, vote) | !any_sync(mask, vote); }

// Shuffles. NVIDIA's cards read five bits of a distance.

template <class T> __device__ inline T shfl(T value, int lane, int width = 32) {
  return each_word(value, [=](int word) { return __shfl(word, lane, width); });
}
template <class T> __device__ inline T shfl_up(T value, unsigned delta, int width = 32) {
  return each_word(value, [=](int word) { return __shfl_up(word, delta & 31, width); });
}
template <class T> __device__ inline T shfl_down(T value, unsigned delta, int width = 32) {
  return each_word(value, [=](int word) { return __shfl_down(word, delta & 31, width); });
}
template <class T> __device__ inline T shfl_xor(T value, int bits, int width = 32) {
  return each_word(value, [=](int word) { return __shfl_xor(word, bits & 31, width); });
}

template <class T> __device__ inline T shfl_sync(Mask, T value, int lane, int width = 32) {
  return warp32::shfl(value, lane, width);
}
template <class T> __device__ inline T shfl_up_sync(Mask, T value, unsigned delta, int width = 32) {
  return warp32::shfl_up(value, delta, width);
}
template <class T> __device__ inline T shfl_down_sync(Mask, T value, unsigned delta, int width = 32) {
  return warp32::shfl_down(value, delta, width);
}
template <class T> __device__ inline T shfl_xor_sync(Mask, T value, int bits, int width = 32) {
  return warp32::shfl_xor(value, bits, width);
}

// Matches and reductions

// Shows each lane the values of all the lanes in its mask.
template <class T, class Visit> __device__ inline void each_lane(Mask mask, T value, Visit visit) {
  for (unsigned left = mask.bits & activemask(); left; left &= left - 1) {
    const int lane = __builtin_ctz(left);
    visit(lane, warp32::shfl(value, lane));
  }
}

template <class T> __device__ inline unsigned match_any_sync(Mask mask, T value) {
  using Bits = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;
  Bits own = 0;
  __builtin_memcpy(&own, &value, sizeof(T));
  unsigned alike = 0;
  each_lane(mask, own, [&](int lane, Bits other) { alike |= unsigned(other == own) << lane; });
  return alike;
}

template <class T> __device__ inline unsigned match_all_sync(Mask mask, T value, int* are_alike) {
  *are_alike = warp32::match_any_sync(mask, value) == (mask.bits & activemask());
  return *are_alike ? mask.bits : 0;
}

template <class T, class Combine> __device__ inline T reduce(Mask mask, T value, Combine combine) {
  if (all((mask.bits & activemask()) == ~0u)) {
    for (int bits = 16; bits; bits /= 2) value = combine(value, warp32::shfl_xor(value, bits));
    return value;
  }
  T total = value;
  each_lane(mask, value, [&](unsigned lane, T other) {
    if (lane != lane_id()) total = combine(total, other);
  });
  return total;
}

#define ROCBUILD_REDUCE(NAME, RESULT)                                           \
  template <class T> __device__ inline auto NAME(Mask mask, T value) {          \
    return warp32::reduce(mask, +value, [](auto a, auto b) { return RESULT; }); \
  }
ROCBUILD_REDUCE(reduce_add_sync, a + b)
ROCBUILD_REDUCE(reduce_min_sync, a < b ? a : b)
ROCBUILD_REDUCE(reduce_max_sync, a < b ? b : a)
ROCBUILD_REDUCE(reduce_and_sync, a& b)
ROCBUILD_REDUCE(reduce_or_sync, a | b)
ROCBUILD_REDUCE(reduce_xor_sync, a ^ b)
#undef ROCBUILD_REDUCE

}  // namespace warp32
}  // namespace rocbuild
#endif
