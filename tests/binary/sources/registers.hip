// Kernels that need more registers than a few, each in another way. The tests take away what they are granted.
#define KERNEL extern "C" __attribute__((global)) void
#define FUNCTION static __attribute__((device, noinline)) void

using Pointer = void (*)(int*);

FUNCTION large(int*) { asm volatile("v_mov_b32 v55, 0" : : : "v55"); }
FUNCTION larger(int*) { asm volatile("v_mov_b32 v71, 0" : : : "v71"); }
FUNCTION outer(int* x) { large(x), x[1] = 1; }
FUNCTION recurse(int* x) { if (x[2]-- > 0) recurse(x), x[3] += x[2]; }

KERNEL own(int* x) { asm volatile("v_mov_b32 v63, 0" : : : "v63"); *x = 1; }
KERNEL range(int* x) { *x = 1; asm volatile("global_load_dwordx4 v[62:65], %0, off" : : "v"(x) : "v65"); }
KERNEL scalar(int* x) { asm volatile("s_mov_b32 s63, 0" : : : "s63"); *x = 1; }
KERNEL direct(int* x) { large(x), *x = 1; }
KERNEL nested(int* x) { outer(x), *x = 1; }
KERNEL recursive(int* x) { recurse(x), *x = 1; }
KERNEL pick(Pointer* slot) { *slot = larger; }
KERNEL pointer(int* x, Pointer* slot) { (*slot)(x), *x = 1; }
