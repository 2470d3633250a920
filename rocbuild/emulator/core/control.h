// What the stand-in HIP runtime offers beyond HIP. A returned string lasts until that function's next call.
#pragma once
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
extern "C" {
// Nonzero if the arch is not emulated.
int rocemu_set_arch(const char* arch);
// The order of workgroups and waves: 0 ascends, 1 descends, and any other seed shuffles.
void rocemu_set_seed(uint64_t seed);
// How many wave instructions may run with no workgroup ending.
void rocemu_set_budget(uint64_t instructions);

// Memory of the caller's that kernels may touch.
void rocemu_register(void* start, size_t bytes);
void rocemu_unregister(void* start);

// The first fault since the last call, as JSON with `kind`, `unchecked`, `kernel` and `message`, or null.
const char* rocemu_take_fault(void);
// JSON: for each kernel launched since the last call, its `name`, `launches` and `instructions`.
const char* rocemu_take_launches(void);
// Records the call of a function that has no stand-in.
void rocemu_report_import(const char* name);
// Null if this line of disassembly can be run on the current arch, else the reason.
const char* rocemu_why_unknown(const char* instruction);
}
#pragma GCC visibility pop
