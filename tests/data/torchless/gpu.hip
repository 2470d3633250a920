struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int hipblasCreate(void**);
extern "C" int answer();

__attribute__((global)) void add_one(int* out) { *out += 1; }
__attribute__((global)) void for_other_cards(int*) { __builtin_trap(); }

extern "C" int start(void** handle) { return hipblasCreate(handle) + answer(); }
