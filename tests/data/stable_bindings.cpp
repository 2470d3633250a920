// In place of the small engine's bindings, after stable.h: the same ops, with none of torch's headers to parse.
#include "ops.h"
#include "registration.h"

float* values_of(const at::Tensor&) { return nullptr; }
long count_of(const at::Tensor&) { return 0; }

ON_LOAD {
  define("_C", "silu_and_mul(Tensor! out, Tensor input) -> ()");
  implement("_C", "silu_and_mul", "CUDA", reinterpret_cast<void (*)()>(&silu_and_mul));

  define("_C", "soft_cap(Tensor! logits, float cap) -> ()");
  implement("_C", "soft_cap", "CUDA", reinterpret_cast<void (*)()>(&soft_cap));
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
