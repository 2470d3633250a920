// One kernel and one op, without HIP's headers: quick to compile for many kinds of target.
#include "stable.h"

struct dim3 {
  unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);

#ifndef KERNEL
#define KERNEL scale_kernel
#endif
#ifndef SCHEMA
#define SCHEMA "scale(Tensor! x) -> ()"
#endif

#ifndef BODY
#define BODY *x *= 2
#endif
#ifndef KEY
#define KEY "CUDA"
#endif

#if !(defined(HOST_ONLY) && defined(__HIP_DEVICE_COMPILE__) || defined(GPU_ONLY) && !defined(__HIP_DEVICE_COMPILE__))
__attribute__((global)) void KERNEL(float* x) { BODY; }
#endif
#ifdef GPU_ONLY
__attribute__((global)) void other_kernel(float* x) { BODY; }
#endif

#if !defined(__HIP_DEVICE_COMPILE__) && !defined(NO_OP)
ON_LOAD {
  define("_C", SCHEMA);
  implement("_C", "scale", KEY);
}
#endif
