// Written for CUDA alone. Each function gives its argument plus 1 on a current card.
#include <cuda.h>
#include <cuda_runtime.h>
#include <cassert>

#if CUDART_VERSION >= 11000
#define HAS_FEATURE
#endif
#define IS_RECENT (__CUDA_ARCH__ >= 700)

__device__ int dummy(int x) {
#if (defined(CUDA_VERSION) && CUDA_VERSION < 11000) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800)
  return 0;
#else
  return x + 1;
#endif
}

__device__ int aborts(int x) {
#if __CUDA_ARCH__ < 600
  assert(false && "too old");
#endif
  return x + 1;
}

__device__ int empty(int x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 530
  x += 1;
#endif
  return x;
}

__device__ int by_flag(int x) {
#ifdef HAS_FEATURE
#if IS_RECENT
  return x + 1;
#else
  int result{};
  return result;
#endif
#else
  __trap();
#endif
}

__host__ __device__ int on_both_sides(int x) {
#ifdef __CUDA_ARCH__
  return __float2int_rn(x + 1.0f);
#else
  return -1;
#endif
}

__device__ int older_card(int x) {
#if __CUDA_ARCH__ >= 800
  asm("add.s32 %0, %0, 1;" : "+r"(x));
  return x;
#elif __CUDA_ARCH__ >= 700
  return x + 1;
#else
  return int(0);
#endif
}

__device__ int at_run_time(int x) {
  if (CUDA_VERSION < 11000) return 0;
  static_assert(CUDART_VERSION >= 10000, "too old");
  return x + 1;
}

#if __CUDA_ARCH__ >= 800
__device__ int stub(int x) { return x + 1; }
#define MACRO(x) ((x) + 1)
#else
__device__ int stub(int x) { return 0; }
#define MACRO(x) 0
#endif

#if __CUDA_ARCH__ < 600 && defined(CUDA_VERSION) && CUDA_VERSION < 8000
__device__ double atomicAdd(double* to, double value) { return *to += value; }
#endif

__device__ int fallback(int x) {
#if __CUDA_ARCH__ >= 800
  asm volatile("prefetch.global.L2 [%0];" ::"l"(&x));
#endif
#if __CUDA_ARCH__ >= 800
  asm("add.s32 %0, %0, 1;" : "+r"(x));
#else
  x += 1;
#endif
  return x;
}

extern "C" __global__ void guarded(const int* in, int* out) {
  const int x = *in;
  const int row[] = {dummy(x),      aborts(x),      empty(x), by_flag(x), on_both_sides(x),
                     older_card(x), at_run_time(x), stub(x),  MACRO(x),   fallback(x)};
  for (int i = 0; i < 10; ++i) out[i] = row[i];
}

extern "C" int on_host(int x) { return on_both_sides(x); }
