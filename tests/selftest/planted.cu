
// Appended to the example's layernorm_kernels.cu: ops with the faults that the emulator must catch.
#include <torch/library.h>

extern "C" int hipblasSetAtomicsMode(void* handle, int mode);

namespace planted {

// Takes every wave to have 64 lanes.
template <typename scalar_t>
__global__ void wave64_norm_kernel(scalar_t* input, scalar_t* residual, const scalar_t* weight, float epsilon,
                                   int64_t width) {
  __shared__ float sums[kThreads / 64];
  input += blockIdx.x * width, residual += blockIdx.x * width;
  float squares = 0.0f, total = 0.0f;
  for (int64_t i = threadIdx.x; i < width; i += blockDim.x) {
    residual[i] = float(residual[i]) + float(input[i]);
    squares += float(residual[i]) * float(residual[i]);
  }
  for (int lanes = 32; lanes > 0; lanes /= 2) squares += __shfl_xor(squares, lanes);
  if (threadIdx.x % 64 == 0) sums[threadIdx.x / 64] = squares;
  __syncthreads();
  for (float sum : sums) total += sum;
  for (int64_t i = threadIdx.x; i < width; i += blockDim.x)
    input[i] = float(residual[i]) * rsqrtf(total / width + epsilon) * float(weight[i]);
}

// Reads one value too many, and throws it away: no result is wrong.
__global__ void overread_kernel(const volatile uint16_t* input, int64_t count) {
  [[maybe_unused]] const uint16_t past_the_end = input[count];
}

// The first workgroup clears what the second adds to, as GPTQ's kernel did.
__global__ void racing_kernel(at::Half* out, const at::Half* input, int64_t count) {
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    const float x = input[i];
    out[i] = blockIdx.x == 0 ? 0.0f : float(out[i]) + x / (1 + expf(-1.702f * x));
  }
}

void fused_add_rms_norm(at::Tensor& input, at::Tensor& residual, const at::Tensor& weight, double epsilon) {
  TINY_DISPATCH(input.scalar_type(), "fused_add_rms_norm", [&] {
    wave64_norm_kernel<<<input.numel() / weight.numel(), kThreads>>>(
        input.data_ptr<scalar_t>(), residual.data_ptr<scalar_t>(), weight.data_ptr<scalar_t>(), epsilon,
        weight.numel());
  });
}

void gelu_new(at::Tensor&, const at::Tensor& input) {
  overread_kernel<<<1, 1>>>(static_cast<uint16_t*>(input.data_ptr()), input.numel());
}

void gelu_quick(at::Tensor& out, const at::Tensor& input) {
  racing_kernel<<<2, kThreads>>>(out.data_ptr<at::Half>(), input.data_ptr<at::Half>(), input.numel());
}

void gelu_fast(at::Tensor&, const at::Tensor&) { hipblasSetAtomicsMode(nullptr, 0); }

}  // namespace planted

TORCH_LIBRARY_FRAGMENT(_C, ops) {
  ops.def("fused_add_rms_norm(Tensor! input, Tensor! residual, Tensor weight, float epsilon) -> ()");
  ops.impl("fused_add_rms_norm", c10::kCUDA, &planted::fused_add_rms_norm);
  ops.def("gelu_new(Tensor! out, Tensor input) -> ()");
  ops.impl("gelu_new", c10::kCUDA, &planted::gelu_new);
  ops.def("gelu_quick(Tensor! out, Tensor input) -> ()");
  ops.impl("gelu_quick", c10::kCUDA, &planted::gelu_quick);
  ops.def("gelu_fast(Tensor! out, Tensor input) -> ()");
  ops.impl("gelu_fast", c10::kCUDA, &planted::gelu_fast);
}
