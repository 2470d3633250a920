// The reductions, scans and labeled partitions of cooperative groups.
#pragma once
#ifdef __HIPCC__
#include <hip/hip_cooperative_groups.h>
#include <rocbuild/lanes.h>

#if __has_include(<hip/cooperative_groups/hip_reduce.h>)
#include <hip/cooperative_groups/hip_reduce.h>
#else
namespace cooperative_groups {

template <class T> struct plus {
  __device__ T operator()(T a, T b) const { return a + b; }
};
template <class T> struct less {
  __device__ T operator()(T a, T b) const { return b < a ? b : a; }
};
template <class T> struct greater {
  __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};
template <class T> struct bit_and {
  __device__ T operator()(T a, T b) const { return a & b; }
};
template <class T> struct bit_or {
  __device__ T operator()(T a, T b) const { return a | b; }
};
template <class T> struct bit_xor {
  __device__ T operator()(T a, T b) const { return a ^ b; }
};

template <class Group, class T, class Combine = plus<T> >
__device__ inline T inclusive_scan(const Group& group, T value, Combine combine = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    const T below = rocbuild::each_word(value, [&](int word) { return group.shfl_up(word, delta); });
    if (group.thread_rank() >= delta) value = combine(below, value);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T> >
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

namespace rocbuild {

// Any lanes of a wave, as a group.
struct LaneGroup {
  unsigned long long lanes;

  __device__ unsigned size() const { return __builtin_popcountll(lanes); }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const {
    return __builtin_popcountll(lanes & ((1ull << __lane_id()) - 1));
  }
  __device__ void sync() const { sync_lanes(); }

  template <class T> __device__ T shfl(T value, unsigned rank) const {
    unsigned long long left = lanes;
    for (rank %= size(); rank; --rank) left &= left - 1;
    return each_word(value, [=](int word) { return __shfl(word, __builtin_ctzll(left)); });
  }
  template <class T> __device__ T shfl_up(T value, unsigned delta) const {
    return shfl(value, thread_rank() < delta ? thread_rank() : thread_rank() - delta);
  }
};

}  // namespace rocbuild

namespace cooperative_groups {

template <unsigned size, class Parent, class Label>
__device__ inline rocbuild::LaneGroup labeled_partition(const thread_block_tile<size, Parent>&, Label label) {
  const unsigned first = __lane_id() / size * size;
  unsigned long long alike = 0;
  for (unsigned lane = first; lane < first + size; ++lane) {
    const Label other = rocbuild::each_word(label, [=](int word) { return __shfl(word, lane); });
    alike |= static_cast<unsigned long long>(other == label) << lane;
  }
  return {alike & __ballot(true)};
}

}  // namespace cooperative_groups
#endif
