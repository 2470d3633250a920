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

// Empty for each dtype of HIDDEN bytes, and wherever it is `wide`.
#ifdef HIDDEN
template <typename scalar_t, bool wide>
__attribute__((global)) void typed_kernel(scalar_t* x) {
  if constexpr (sizeof(scalar_t) != HIDDEN && !wide) *x *= 2;
}

template __attribute__((global)) void typed_kernel<float, false>(float*);
template __attribute__((global)) void typed_kernel<float, true>(float*);
template __attribute__((global)) void typed_kernel<_Float16, false>(_Float16*);
#endif
