// Ways in which a kernel comes to do nothing, beside some that only look so.
#include <hip/hip_runtime.h>

__global__ void hidden_kernel(float* x) {
#if __CUDA_ARCH__ >= 800
  *x = 1;
#endif
}

__global__ void reading_kernel(float* x) {
  __shared__ float copy[64];
  if (x[1] > 0) copy[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  asm volatile("" : : "v"(copy[1]));
}

__global__ void printing_kernel(float*) {
  printf("not for this card: %d\n", int(threadIdx.x));
  __builtin_trap();
}

__global__ void atomic_kernel(double* x) { atomicAdd(x, 0.123456789 * x[1] + 9.87654321); }

__noinline__ __device__ void fill(float* x) { x[threadIdx.x] = sinf(*x); }

__global__ void calling_kernel(float* x) { fill(x); }

__global__ void careful_kernel(float* x, long count) {
  if (!x) __builtin_trap();
  for (long i = threadIdx.x; i < count; i += 64) x[i] = expf(x[i]) * 1.2345f + 6.789f;
}
