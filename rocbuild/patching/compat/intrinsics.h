// CUDA's intrinsics that HIP lacks. Each is a template, so it yields to any function that HIP comes to have.
#pragma once
#ifdef __HIPCC__
#include <rocbuild/lanes.h>

#define __grid_constant__
#define __maxnreg__(registers)

#if HIP_VERSION_MAJOR < 7
template <int = 0> __device__ inline void __syncwarp(unsigned long long = ~0ull) { rocbuild::sync_lanes(); }
#endif

// For gfx11, LLVM 22.1 can crash on the code that follows an inlined trap.
template <int = 0> [[noreturn, gnu::noinline, gnu::cold]] __device__ void __trap() { __builtin_trap(); }
template <int = 0> __device__ inline void __brkpt() { __builtin_debugtrap(); }
// CUDA promises only a sleep between none and twice that asked for.
template <int = 0> __device__ inline void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }
template <int = 0> __device__ inline float __tanhf(float x) { return tanhf(x); }
template <int = 0> __device__ inline float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }

template <int = 0> __host__ __device__ inline unsigned umin(unsigned a, unsigned b) { return a < b ? a : b; }
template <int = 0> __host__ __device__ inline unsigned umax(unsigned a, unsigned b) { return a < b ? b : a; }
template <int = 0> __host__ __device__ inline long long llmin(long long a, long long b) {
  return a < b ? a : b;
}
template <int = 0> __host__ __device__ inline long long llmax(long long a, long long b) {
  return a < b ? b : a;
}

// Loads and stores. All but __ldcg and __ldcv only give a hint to the cache.

template <class T> __device__ inline T __ldca(const T* from) { return *from; }
template <class T> __device__ inline T __ldcs(const T* from) { return *from; }
template <class T> __device__ inline T __ldlu(const T* from) { return *from; }
template <class T> __device__ inline void __stwb(T* to, std::common_type_t<T> value) { *to = value; }
template <class T> __device__ inline void __stcg(T* to, std::common_type_t<T> value) { *to = value; }
template <class T> __device__ inline void __stcs(T* to, std::common_type_t<T> value) { *to = value; }
template <class T> __device__ inline void __stwt(T* to, std::common_type_t<T> value) { *to = value; }

namespace rocbuild {
// A volatile load passes the compute unit's own cache, so it sees what other blocks have written.
template <class T> __device__ inline T load_afresh(const T* from) {
  using Part = std::conditional_t<alignof(T) % 4 == 0, unsigned, unsigned char>;
  Part parts[sizeof(T) / sizeof(Part)];
  __asm__ volatile("" ::: "memory");
  for (unsigned i = 0; i < sizeof(T) / sizeof(Part); ++i)
    parts[i] = reinterpret_cast<const volatile Part*>(from)[i];
  T value;
  __builtin_memcpy(static_cast<void*>(&value), parts, sizeof(T));
  return value;
}
}  // namespace rocbuild
template <class T> __device__ inline T __ldcg(const T* from) { return rocbuild::load_afresh(from); }
template <class T> __device__ inline T __ldcv(const T* from) { return rocbuild::load_afresh(from); }

// What is atomic for the device is atomic for a block.

#define ROCBUILD_FOR_BLOCK(NAME, FOR_DEVICE)                                              \
  template <class T, class... Values> __device__ inline T NAME(T* to, Values... values) { \
    return FOR_DEVICE(to, T(values)...);                                                  \
  }
ROCBUILD_FOR_BLOCK(atomicAdd_block, atomicAdd)
ROCBUILD_FOR_BLOCK(atomicSub_block, atomicSub)
ROCBUILD_FOR_BLOCK(atomicMin_block, atomicMin)
ROCBUILD_FOR_BLOCK(atomicMax_block, atomicMax)
ROCBUILD_FOR_BLOCK(atomicAnd_block, atomicAnd)
ROCBUILD_FOR_BLOCK(atomicOr_block, atomicOr)
ROCBUILD_FOR_BLOCK(atomicXor_block, atomicXor)
ROCBUILD_FOR_BLOCK(atomicInc_block, atomicInc)
ROCBUILD_FOR_BLOCK(atomicDec_block, atomicDec)
ROCBUILD_FOR_BLOCK(atomicExch_block, atomicExch)
ROCBUILD_FOR_BLOCK(atomicCAS_block, atomicCAS)

// Bytes and halves that are packed into a word

namespace rocbuild {
template <class Part> __device__ inline int part(unsigned word, int index) {
  return Part(word >> (8 * sizeof(Part) * index));
}

template <class Part> __device__ inline int saturated(int value) {
  constexpr int span = 1 << 8 * sizeof(Part), least = std::is_signed<Part>::value ? -span / 2 : 0;
  return value < least ? least : value < least + span ? value : least + span - 1;
}

template <class Part, class Combine>
__device__ inline unsigned each_part(unsigned a, unsigned b, Combine combine) {
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < int(4 / sizeof(Part)); ++i) {
    const std::make_unsigned_t<Part> result = combine(part<Part>(a, i), part<Part>(b, i));
    word |= unsigned(result) << (8 * sizeof(Part) * i);
  }
  return word;
}

template <class Left, class Right> __device__ inline unsigned dot(unsigned a, unsigned b, unsigned sum) {
#pragma unroll
  for (int i = 0; i < int(4 / sizeof(Left)); ++i) sum += part<Left>(a, i) * part<Right>(b, i);
  return sum;
}
}  // namespace rocbuild

#define ROCBUILD_DOT(NAME, BITS, SHIFT)                                                      \
  template <int = 0> __device__ inline int NAME(int a, int b, int sum) {                     \
    return rocbuild::dot<int##BITS##_t, int8_t>(a, b >> SHIFT, sum);                         \
  }                                                                                          \
  template <int = 0> __device__ inline unsigned NAME(unsigned a, unsigned b, unsigned sum) { \
    return rocbuild::dot<uint##BITS##_t, uint8_t>(a, b >> SHIFT, sum);                       \
  }
ROCBUILD_DOT(__dp4a, 8, 0)
ROCBUILD_DOT(__dp2a_lo, 16, 0)
ROCBUILD_DOT(__dp2a_hi, 16, 16)

template <int = 0> __device__ inline int __dp4a(char4 a, char4 b, int sum) {
  return __dp4a(__builtin_bit_cast(int, a), __builtin_bit_cast(int, b), sum);
}
template <int = 0> __device__ inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) {
  return __dp4a(__builtin_bit_cast(unsigned, a), __builtin_bit_cast(unsigned, b), sum);
}

#define ROCBUILD_PACKED_AS(NAME, PART, RESULT)                                   \
  template <int = 0> __device__ inline unsigned NAME(unsigned x, unsigned y) {   \
    using Part = PART;                                                           \
    return rocbuild::each_part<Part>(x, y, [](int a, int b) { return RESULT; }); \
  }
#define ROCBUILD_PACKED(NAME, INT, RESULT) \
  ROCBUILD_PACKED_AS(NAME##4, INT##8_t, RESULT) ROCBUILD_PACKED_AS(NAME##2, INT##16_t, RESULT)
ROCBUILD_PACKED(__vadd, uint, a + b)
ROCBUILD_PACKED(__vsub, uint, a - b)
ROCBUILD_PACKED(__vaddss, int, rocbuild::saturated<Part>(a + b))
ROCBUILD_PACKED(__vaddus, uint, rocbuild::saturated<Part>(a + b))
ROCBUILD_PACKED(__vsubss, int, rocbuild::saturated<Part>(a - b))
ROCBUILD_PACKED(__vsubus, uint, rocbuild::saturated<Part>(a - b))
ROCBUILD_PACKED(__vabsdiffs, int, abs(a - b))
ROCBUILD_PACKED(__vabsdiffu, uint, abs(a - b))
ROCBUILD_PACKED(__vavgu, uint, (a + b + 1) / 2)
ROCBUILD_PACKED(__vhaddu, uint, (a + b) / 2)
ROCBUILD_PACKED(__vmins, int, min(a, b))
ROCBUILD_PACKED(__vminu, uint, min(a, b))
ROCBUILD_PACKED(__vmaxs, int, max(a, b))
ROCBUILD_PACKED(__vmaxu, uint, max(a, b))
ROCBUILD_PACKED(__vseteq, uint, a == b)
ROCBUILD_PACKED(__vsetne, uint, a != b)
ROCBUILD_PACKED(__vcmpeq, uint, -(a == b))
ROCBUILD_PACKED(__vcmpne, uint, -(a != b))
ROCBUILD_PACKED(__vcmplts, int, -(a < b))
ROCBUILD_PACKED(__vcmpltu, uint, -(a < b))
ROCBUILD_PACKED(__vcmples, int, -(a <= b))
ROCBUILD_PACKED(__vcmpleu, uint, -(a <= b))
ROCBUILD_PACKED(__vcmpgts, int, -(a > b))
ROCBUILD_PACKED(__vcmpgtu, uint, -(a > b))
ROCBUILD_PACKED(__vcmpges, int, -(a >= b))
ROCBUILD_PACKED(__vcmpgeu, uint, -(a >= b))

template <int = 0> __device__ inline unsigned __vabs4(unsigned x) { return __vabsdiffs4(x, 0); }
template <int = 0> __device__ inline unsigned __vabs2(unsigned x) { return __vabsdiffs2(x, 0); }
template <int = 0> __device__ inline unsigned __vneg4(unsigned x) { return __vsub4(0, x); }
template <int = 0> __device__ inline unsigned __vneg2(unsigned x) { return __vsub2(0, x); }
template <int = 0> __device__ inline unsigned __vsadu4(unsigned x, unsigned y) {
  return __dp4a(__vabsdiffu4(x, y), 0x01010101u, 0u);
}
#endif
