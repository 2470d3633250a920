// HIP's functions for memory. Device pointers are the host's own, and every copy is done on return.
#include <string.h>

#include "device.h"

namespace {

// A range that starts in an allocation must end in it. Any other is the host's, and is taken on trust.
void check_range(Device& device, const char* function, const void* start, size_t bytes) {
  Block block = device.memory.block_at(u64(start));
  if (bytes && block.allocated && !block.holds(u64(start), bytes))
    fail("memory", format("%s of %zu bytes %s", function, bytes, device.memory.locate(u64(start)).c_str()));
}

Block block_of(const void* pointer) {
  std::lock_guard held(device().lock);
  return device().memory.block_at(u64(pointer));
}

}  // namespace

hipError_t hipMalloc(void** pointer, size_t bytes) {
  return with_device([&](Device& device) {
    bool fits = bytes <= device.memory_bytes - device.memory.allocated_bytes;
    *pointer = bytes && fits ? device.memory.allocate(bytes) : nullptr;
    return *pointer || !bytes ? hipSuccess : hipErrorOutOfMemory;
  });
}

hipError_t hipFree(void* pointer) {
  return with_device([&](Device& device) {
    return !pointer || device.memory.free(pointer) ? hipSuccess : hipErrorInvalidValue;
  });
}

hipError_t hipExtMallocWithFlags(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipMallocManaged(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipMallocAsync(void** pointer, size_t bytes, hipStream_t) { return hipMalloc(pointer, bytes); }
hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipHostAlloc(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipFreeAsync(void* pointer, hipStream_t) { return hipFree(pointer); }
hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }
hipError_t hipFreeHost(void* pointer) { return hipFree(pointer); }

hipError_t hipHostRegister(void* pointer, size_t bytes, unsigned) {
  return rocemu_register(pointer, bytes), hipSuccess;
}
hipError_t hipHostUnregister(void* pointer) { return rocemu_unregister(pointer), hipSuccess; }

hipError_t hipHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  return block_of(on_host).size ? answer(on_device, on_host) : remember(hipErrorInvalidValue);
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return with_device([&](Device& device) {
    *free = device.memory_bytes - device.memory.allocated_bytes;
    return answer(total, device.memory_bytes);
  });
}

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind) {
  return with_device([&](Device& device) {
    check_range(device, "a copy", to, bytes);
    check_range(device, "a copy", from, bytes);
    memmove(to, from, bytes);
    return hipSuccess;
  });
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
  return hipMemcpy(to, from, bytes, kind);
}

hipError_t hipMemcpyWithStream(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
  return hipMemcpy(to, from, bytes, kind);
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                            size_t height, hipMemcpyKind kind, hipStream_t) {
  hipError_t error = remember(width > lesser(to_pitch, from_pitch) ? hipErrorInvalidPitchValue : hipSuccess);
  for (size_t row = 0; row < height && !error; row++)
    error = hipMemcpy(static_cast<u8*>(to) + row * to_pitch, static_cast<const u8*>(from) + row * from_pitch,
                      width, kind);
  return error;
}

hipError_t hipMemset(void* to, int value, size_t bytes) {
  return with_device([&](Device& device) {
    check_range(device, "a fill", to, bytes);
    memset(to, value, bytes);
    return hipSuccess;
  });
}

hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t) {
  return hipMemset(to, value, bytes);
}

hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, hipDeviceptr_t pointer) {
  Block block = block_of(pointer);
  if (!block.size) return remember(hipErrorInvalidValue);
  switch (attribute) {
    case HIP_POINTER_ATTRIBUTE_DEVICE_POINTER: return answer(static_cast<void**>(value), pointer);
    case HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR: return answer(static_cast<u64*>(value), block.start);
    case HIP_POINTER_ATTRIBUTE_RANGE_SIZE: return answer(static_cast<size_t*>(value), block.size);
    case HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return answer(static_cast<int*>(value), 0);
    default: return lacking(format("hipPointerGetAttribute(%d)", attribute));
  }
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  Block block = block_of(pointer);
  void* address = const_cast<void*>(pointer);
  return answer(attributes, hipPointerAttribute_t{.type = block.allocated ? hipMemoryTypeDevice
                                                          : block.size    ? hipMemoryTypeHost
                                                                          : hipMemoryTypeUnregistered,
                                                  .devicePointer = block.size ? address : nullptr,
                                                  .hostPointer = block.allocated ? nullptr : address});
}
