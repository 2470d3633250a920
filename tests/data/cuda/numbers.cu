// Written for CUDA alone. Each thread turns one number of `in` into a row of `out`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <math_constants.h>

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define __vadd4(a, b) 7u

extern "C" __global__ void to_fp8(const float* in, unsigned char* out) {
  const float x = in[INDEX];
  out += 6 * INDEX;
  out[0] = __nv_cvt_float_to_fp8(x, __NV_NOSAT, __NV_E4M3);
  out[1] = __nv_cvt_double_to_fp8(x, __NV_NOSAT, __NV_E5M2);
  out[2] = __nv_fp8_e4m3(x).__x;
  out[3] = static_cast<__nv_fp8_e5m2>(x).__x;
  out[4] = __nv_fp8x2_e4m3(make_float2(1, x)).__x >> 8;
  out[5] = __nv_fp8x4_e5m2(make_float4(1, 2, x, 3)).__x >> 16;
}

extern "C" __global__ void from_fp8(const unsigned char* in, float* out) {
  out[2 * INDEX] = float(reinterpret_cast<const __nv_fp8_e4m3*>(in)[INDEX]);
  out[2 * INDEX + 1] = __half2float(__nv_cvt_fp8_to_halfraw(in[INDEX], __NV_E5M2));
}

extern "C" __global__ void to_bfloat16(const long long* in, float* out) {
  const nv_bfloat16 row[] = {__ll2bfloat16_rn(in[INDEX]), __ll2bfloat16_rz(in[INDEX]),
                             __ll2bfloat16_rd(in[INDEX]), __ll2bfloat16_ru(in[INDEX])};
  for (int i = 0; i < 4; ++i) out[4 * INDEX + i] = __bfloat162float(row[i]);
}

extern "C" __global__ void from_bfloat16(const float* in, int* out) {
  const nv_bfloat162 pair = __floats2bfloat162_rn(0, in[INDEX]);
  const int row[] = {__bfloat162int_rn(pair.y), __bfloat162int_rz(pair.y), __bfloat162int_rd(pair.y),
                     __bfloat162ushort_ru(pair.y)};
  for (int i = 0; i < 4; ++i) out[4 * INDEX + i] = row[i];
}

extern "C" __global__ void directed(const float* in, float* out) {
  const float a = in[INDEX], b = in[INDEX ^ 1];
  const float row[] = {__fadd_rd(a, b), __fadd_ru(a, b),    __fsub_rz(a, b), __fmul_rd(a, b), __fmul_rz(a, b),
                       __fdiv_ru(a, b), __fmaf_rd(a, b, a), __frcp_rz(a),    __fsqrt_ru(fabsf(a))};
  for (int i = 0; i < 9; ++i) out[9 * INDEX + i] = row[i];
}

extern "C" __global__ void packed(const unsigned* in, unsigned* out) {
  const unsigned a = __ldcg(in + INDEX), b = 0x7f80ff01;
  if (in == nullptr) __trap();
  const unsigned row[] = {unsigned(__dp4a(int(a), int(b), 5)), __dp4a(a, b, 5u), __vsubss4(a, b),
                          __vcmpgtu4(a, b), __vadd4(a, b), __vsadu4(a, b), __vabs4(a)};
  for (int i = 0; i < 7; ++i) __stcs(out + 7 * INDEX + i, row[i]);
}

// All threads share the row.
extern "C" __global__ void halves(const float* in, __half* out) {
  const __half x = __float2half(in[INDEX]);
  atomicAdd(out + 1, x);
  atomicAdd(reinterpret_cast<__half2*>(out + 2), __hmax2(__halves2half2(x, __hneg(x)), __float2half2_rn(0)));
  out[4] = __hfma_relu(__double2half(CUDART_PI), __float2half(-1), htanh(__float2half(0)));
  out[5] = __hmul_rn(CUDART_INF_FP16, __float2half(-1));
  atomicCAS(reinterpret_cast<unsigned short*>(out + 7), (unsigned short)0, __half_as_ushort(CUDART_ONE_FP16));
}

// All threads share the row.
extern "C" __global__ void bfloat16s(const float* in, __nv_bfloat162* out) {
  const __nv_bfloat162 x = __floats2bfloat162_rn(__ldg(in + INDEX), -in[INDEX]),
                       one = __float2bfloat162_rn(1);
  atomicAdd(out, __hfma2_relu(x, one, h2tanh(__ldg(out + 2))));
  atomicAdd(&out[1].y, __nv_bfloat16(__nv_fp8_e4m3(x.x)));
}

cudaError_t prepare() { return cudaFuncSetAttribute(halves, cudaFuncAttributeMaxDynamicSharedMemorySize, 0); }

void launch(const float* in, __half* out) { halves << <1, 64 >> >(in, out); }
