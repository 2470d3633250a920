// One template for two ops. It is empty for each instance whose name begins with EMPTY.
#define KERNEL unrelated_kernel
#include "bare.hip"

struct scale_by_float { static constexpr char name[] = "scale_by_float"; };
struct scale_by_int { static constexpr char name[] = "scale_by_int"; };
struct shift { static constexpr char name[] = "shift"; };

template <typename Op>
__attribute__((global)) void map_kernel(float* x) {
  if constexpr (__builtin_strncmp(Op::name, EMPTY, sizeof(EMPTY) - 1)) *x *= 2;
}

template __attribute__((global)) void map_kernel<scale_by_float>(float*);
template __attribute__((global)) void map_kernel<scale_by_int>(float*);
template __attribute__((global)) void map_kernel<shift>(float*);
