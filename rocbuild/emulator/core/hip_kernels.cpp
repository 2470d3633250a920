// HIP's functions for GPU code: that which a library registers as it loads, and modules loaded by hand.
#include <stdio.h>
#include <string.h>

#include "device.h"

namespace {

// One source file's bundle. It is opened when a kernel of it is first launched.
struct FatBinary {
  const void* image;
  std::map<const Card*, CodeObject> loaded;

  CodeObject& code(Device& device) {
    return loaded.try_emplace(&device.card(), image, device.card(), device.memory).first->second;
  }
};

// A kernel or a variable, which the host knows by the address of its namesake there.
struct Registered {
  FatBinary* binary;
  std::string name;
};

auto& registered = *new std::map<const void*, Registered>;

struct Configuration {
  dim3 grid, block;
  size_t lds_bytes;
  hipStream_t stream;
};
thread_local std::vector<Configuration> configurations;

template <class F> auto in_kernel(const std::string& name, F body) {
  try {
    return body();
  } catch (Fault& fault) {
    fault.kernel = name;
    throw;
  }
}

const Kernel& kernel_of(Device& device, const void* address) {
  auto found = registered.find(address);
  if (found == registered.end()) fail("no-code", "the launched function is not a registered kernel");
  auto& [binary, name] = found->second;
  return *in_kernel(name, [&] {
    const Kernel* kernel = binary->code(device).kernel(name);
    if (!kernel) fail("no-code", format("the GPU code for %s lacks the kernel", device.card().arch));
    return kernel;
  });
}

const Kernel& kernel_of(hipFunction_t function) { return *reinterpret_cast<const Kernel*>(function); }
CodeObject* code_of(hipModule_t module) { return reinterpret_cast<CodeObject*>(module); }

Block variable_of(Device& device, const void* address) {
  auto found = registered.find(address);
  return found == registered.end() ? Block{}
                                   : found->second.binary->code(device).variable(found->second.name);
}

hipError_t start(Device& device, const Launch& launch) {
  Device::Tally& tally = device.tallies[launch.kernel.name];
  tally.launches++;
  in_kernel(launch.kernel.name, [&] { run(launch, device.schedule, device.memory, tally.instructions); });
  return hipSuccess;
}

// How many workgroups of the kernel share a compute unit. The emulator promises room for one.
constexpr int OCCUPANCY = 1;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* __hipRegisterFatBinary(const void* wrapper) {
  // The bundle's address follows a magic number and a version.
  return new FatBinary{static_cast<const void* const*>(wrapper)[1]};
}

void __hipUnregisterFatBinary(void* binary) {
  std::lock_guard held(device().lock);
  std::erase_if(registered, [&](const auto& entry) { return entry.second.binary == binary; });
  delete static_cast<FatBinary*>(binary);
}

void __hipRegisterFunction(void* binary, const void* address, char*, const char* name) {
  std::lock_guard held(device().lock);
  registered.insert({address, {static_cast<FatBinary*>(binary), name}});
}

void __hipRegisterVar(void* binary, void* address, char*, const char* name) {
  __hipRegisterFunction(binary, address, nullptr, name);
}
}
#pragma GCC visibility pop

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds_bytes, hipStream_t stream) {
  configurations.push_back({grid, block, lds_bytes, stream});
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* lds_bytes, hipStream_t* stream) {
  if (configurations.empty()) return remember(hipErrorMissingConfiguration);
  Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid, *block = last.block, *lds_bytes = last.lds_bytes, *stream = last.stream;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void* address, dim3 grid, dim3 block, void** arguments, size_t lds_bytes,
                           hipStream_t) {
  return with_device([&](Device& device) {
    return start(device, {kernel_of(device, address),
                          {grid.x, grid.y, grid.z},
                          {block.x, block.y, block.z},
                          u32(lesser<u64>(lds_bytes, ~0u)),
                          arguments});
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return with_device([&](Device& device) {
    return answer(module, reinterpret_cast<hipModule_t>(new CodeObject(image, device.card(), device.memory)));
  });
}

hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned, hipJitOption*, void**) {
  return hipModuleLoadData(module, image);
}

hipError_t hipModuleLoad(hipModule_t* module, const char* path) {
  FILE* file = fopen(path, "rbe");
  if (!file) return remember(hipErrorFileNotFound);
  std::string image;
  for (char chunk[65536]; size_t size = fread(chunk, 1, sizeof chunk, file);) image.append(chunk, size);
  fclose(file);
  return hipModuleLoadData(module, image.data());
}

hipError_t hipModuleUnload(hipModule_t module) {
  return with_device([&](Device&) { return delete code_of(module), hipSuccess; });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  const Kernel* kernel = code_of(module)->kernel(name);
  return kernel ? answer(function, hipFunction_t(kernel)) : remember(hipErrorNotFound);
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* bytes, hipModule_t module, const char* name) {
  Block variable = code_of(module)->variable(name);
  if (address) *address = hipDeviceptr_t(variable.start);
  if (bytes) *bytes = variable.size;
  return remember(variable.start ? hipSuccess : hipErrorNotFound);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                                 hipStream_t, void** arguments, void** extra) {
  // `extra` is a marker, the packed arguments, a marker, and their size.
  Text packed = extra ? Text(static_cast<char*>(extra[1]), *static_cast<size_t*>(extra[3])) : Text();
  return with_device([&](Device& device) {
    return start(device, {kernel_of(function),
                          {grid_x, grid_y, grid_z},
                          {block_x, block_y, block_z},
                          lds_bytes,
                          arguments,
                          packed});
  });
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
  const Kernel& kernel = kernel_of(function);
  switch (attribute) {
    case HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return answer(value, kernel.max_threads);
    case HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return answer(value, kernel.descriptor->lds_bytes);
    case HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return answer(value, kernel.descriptor->scratch_bytes);
    case HIP_FUNC_ATTRIBUTE_NUM_REGS: return answer(value, kernel.registers);
    case HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return answer(value, MAX_LDS_BYTES - kernel.descriptor->lds_bytes);
    default: return lacking(format("hipFuncGetAttribute(%d)", attribute));
  }
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* address) {
  return with_device([&](Device& device) {
    const Kernel& kernel = kernel_of(device, address);
    return answer(attributes, hipFuncAttributes{.localSizeBytes = kernel.descriptor->scratch_bytes,
                                                .maxDynamicSharedSizeBytes =
                                                    int(MAX_LDS_BYTES - kernel.descriptor->lds_bytes),
                                                .maxThreadsPerBlock = int(kernel.max_threads),
                                                .numRegs = int(kernel.registers),
                                                .sharedSizeBytes = kernel.descriptor->lds_bytes});
  });
}

hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute attribute, int value) {
  bool too_much = attribute == hipFuncAttributeMaxDynamicSharedMemorySize && u32(value) > MAX_LDS_BYTES;
  return remember(too_much ? hipErrorInvalidValue : hipSuccess);
}

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return answer(blocks, OCCUPANCY);
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t, int, size_t) {
  return answer(blocks, OCCUPANCY);
}

hipError_t hipGetSymbolAddress(void** address, const void* symbol) {
  return with_device([&](Device& device) {
    Block variable = variable_of(device, symbol);
    return variable.start ? answer(address, reinterpret_cast<void*>(variable.start)) : hipErrorInvalidSymbol;
  });
}

hipError_t hipMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                             hipMemcpyKind kind) {
  void* address;
  hipError_t error = hipGetSymbolAddress(&address, symbol);
  return error ? error : hipMemcpy(static_cast<u8*>(address) + offset, from, bytes, kind);
}

hipError_t hipMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                               hipMemcpyKind kind) {
  void* address;
  hipError_t error = hipGetSymbolAddress(&address, symbol);
  return error ? error : hipMemcpy(to, static_cast<u8*>(address) + offset, bytes, kind);
}
