// The reductions and scans of cooperative groups, for tiles and coalesced groups.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/lanes.h>
#include <hip/hip_cooperative_groups.h>

#if __has_include(<hip/cooperative_groups/hip_reduce.h>)
#include <hip/cooperative_groups/hip_reduce.h>
#else
namespace cooperative_groups {

template <class T> struct plus { __device__ T operator()(T a, T b) const { return a + b; } };
template <class T> struct less { __device__ T operator()(T a, T b) const { return b < a ? b : a; } };
template <class T> struct greater { __device__ T operator()(T a, T b) const { return a < b ? b : a; } };
template <class T> struct bit_and { __device__ T operator()(T a, T b) const { return a & b; } };
template <class T> struct bit_or { __device__ T operator()(T a, T b) const { return a | b; } };
template <class T> struct bit_xor { __device__ T operator()(T a, T b) const { return a ^ b; } };

template <class Group, class T, class Combine = plus<T>>
__device__ inline T inclusive_scan(const Group& group, T value, Combine combine = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    const T below = rocbuild::each_word(value, [&](int word) { return group.shfl_up(word, delta); });
    if (group.thread_rank() >= delta) value = combine(below, value);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
__device__ inline T exclusive_scan(const Group& group, T value, Combine combine = {}) {
  const T own = inclusive_scan(group, value, combine);
  const T below = rocbuild::each_word(own, [&](int word) { return group.shfl_up(word, 1); });
  return group.thread_rank() ? below : T{};
}

template <class Group, class T, class Combine>
__device__ inline T reduce(const Group& group, T value, Combine combine) {
  const T own = inclusive_scan(group, value, combine);
  return rocbuild::each_word(own, [&](int word) { return group.shfl(word, group.size() - 1); });
}

}  // namespace cooperative_groups
#endif
#endif
