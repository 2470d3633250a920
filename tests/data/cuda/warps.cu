// Written for CUDA alone. Each kernel runs as one block of 128 threads, and each thread writes one number.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#define FULL_MASK 0xffffffff
#define SHUFFLE_UP __shfl_up_sync
#define DOWN(mask, value, delta) __shfl_down_sync(mask, value, delta)
#define KERNEL(name) extern "C" __global__ void name(const int* in, long long* out)

namespace cg = cooperative_groups;
constexpr auto kAll = ~0u;

template <typename V> __device__ V warp_sum(V value, const unsigned mask) {
  for (int bits = warpSize / 2; bits; bits /= 2) value += __shfl_xor_sync(mask, value, bits);
  return value;
}

extern "C" {
__global__ void broadcast(const int* in, long long* out) {
  out[threadIdx.x] = __shfl_sync(FULL_MASK, in[threadIdx.x], 3);
}
__global__ void long_literal(const int* in, long long* out) {
  out[threadIdx.x] = __shfl_sync(0xffffffffUL, in[threadIdx.x], 35);
}
__global__ void segments(const int* in, long long* out) {
  out[threadIdx.x] = __shfl_sync(-1, in[threadIdx.x], 1, 8);
}
__global__ void up(const int* in, long long* out) { out[threadIdx.x] = SHUFFLE_UP(kAll, in[threadIdx.x], 2); }
__global__ void down(const int* in, long long* out) {
  out[threadIdx.x] = DOWN(FULL_MASK, double(in[threadIdx.x]), 2);
}
__global__ void sum(const int* in, long long* out) {
  out[threadIdx.x] = warp_sum(in[threadIdx.x], FULL_MASK);
}
__global__ void ballot(const int* in, long long* out) {
  out[threadIdx.x] = __ballot_sync(FULL_MASK, in[threadIdx.x] % 2);
}
__global__ void any_all(const int* in, long long* out) {
  out[threadIdx.x] =
      2 * !!__any_sync(FULL_MASK, threadIdx.x == 40) + !!__all_sync(FULL_MASK, threadIdx.x != 70);
}
__global__ void active(const int* in, long long* out) {
  const unsigned odd = __ballot_sync(FULL_MASK, in[threadIdx.x] % 2);
  out[threadIdx.x] = 0;
  if (in[threadIdx.x] % 2) {
    __syncwarp(odd);
    out[threadIdx.x] = __shfl_sync(odd, in[threadIdx.x], __ffs(__activemask()) - 1);
  }
}
__global__ void match(const int* in, long long* out) {
  out[threadIdx.x] = __match_any_sync(FULL_MASK, in[threadIdx.x] % 5);
}
__global__ void reduce(const int* in, long long* out) {
  out[threadIdx.x] = __reduce_add_sync(FULL_MASK, in[threadIdx.x]);
}
__global__ void reduce_halves(const int* in, long long* out) {
  out[threadIdx.x] = __reduce_max_sync(threadIdx.x & 16 ? 0xffff0000 : 0xffff, in[threadIdx.x]);
}
__global__ void lane(const int* in, long long* out) {
  out[threadIdx.x] = threadIdx.x / warpSize * 100 + threadIdx.x % 32;
}
__global__ void tile_sum(const int* in, long long* out) {
  out[threadIdx.x] =
      cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), in[threadIdx.x], cg::plus<int>());
}
__global__ void labeled(const int* in, long long* out) {
  const auto alike =
      cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), in[threadIdx.x] % 5);
  out[threadIdx.x] = cg::reduce(alike, in[threadIdx.x], cg::plus<int>());
}
__global__ void tile_scan(const int* in, long long* out) {
  out[threadIdx.x] = cg::exclusive_scan(cg::tiled_partition<8>(cg::this_thread_block()), in[threadIdx.x]);
}
}

KERNEL(from_macro) { out[threadIdx.x] = __shfl_sync(FULL_MASK, in[threadIdx.x], threadIdx.x / warpSize); }
