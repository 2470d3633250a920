// What engines import from c10_hip, torch_hip and hipBLAS. Only the symbols' names and the layouts matter,
// so torch's declarations are repeated here, for all its releases at once.
// Any other import gets a stub.

#include <c10/core/Stream.h>
#include <c10/util/Half.h>
#include <hip/hip_runtime_api.h>

#include <cstring>
#include <vector>

static std::string describe(int error) { return c10::str("HIP error: ", hipGetErrorString(hipError_t(error))); }

// torch's namespace is c10::hip up to 2.10, and c10::cuda from 2.11.
#define DEFINE_STREAMS(space, GPU)                                                                  \
  namespace c10::space {                                                                            \
  struct GPU##Stream {                                                                              \
    Stream wrapped{Stream::DEFAULT, Device(k##GPU, 0)};                                             \
    ihipStream_t* stream() const;                                                                   \
  };                                                                                                \
  ihipStream_t* GPU##Stream::stream() const { return nullptr; }                                     \
  GPU##Stream getCurrent##GPU##Stream(DeviceIndex) { return {}; }                                   \
  GPU##Stream getDefault##GPU##Stream(DeviceIndex) { return {}; }                                   \
  GPU##Stream getStreamFromPool(bool, DeviceIndex) { return {}; }                                   \
  GPU##Stream getStreamFromPool(int, DeviceIndex) { return {}; }                                    \
  void setCurrent##GPU##Stream(GPU##Stream) {}                                                      \
  void warn_or_error_on_sync() {}                                                                   \
  DeviceIndex device_count() noexcept { return 1; }                                                 \
  DeviceIndex current_device() { return 0; }                                                        \
  DeviceIndex ExchangeDevice(DeviceIndex) { return 0; }                                             \
  DeviceIndex MaybeExchangeDevice(DeviceIndex) { return 0; }                                        \
  int GetDevice(DeviceIndex* device) { return *device = 0; }                                        \
  int SetDevice(DeviceIndex) { return 0; }                                                          \
  int SetDevice(DeviceIndex, bool) { return 0; }                                                    \
  int MaybeSetDevice(DeviceIndex) { return 0; }                                                     \
  void c10_##space##_check_implementation(int error, const char*, const char*, int, bool) {         \
    TORCH_CHECK(!error, describe(error));                                                           \
  }                                                                                                 \
  void c10_##space##_check_implementation(int error, const char*, const char*, unsigned, bool) {    \
    TORCH_CHECK(!error, describe(error));                                                           \
  }                                                                                                 \
  }

DEFINE_STREAMS(hip, HIP)
DEFINE_STREAMS(cuda, CUDA)

namespace at::cuda {

hipDeviceProp_t* getCurrentDeviceProperties() {
  static hipDeviceProp_t properties;
  hipGetDeviceProperties(&properties, 0);
  return &properties;
}

hipDeviceProp_t* getDeviceProperties(c10::DeviceIndex) { return getCurrentDeviceProperties(); }

int warp_size() {
  int lanes = 0;
  hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, 0);
  return lanes;
}

void* getCurrentCUDABlasHandle() { return nullptr; }
void* getCurrentCUDABlasHandle(bool) { return nullptr; }

}  // namespace at::cuda

// For torch.cuda.get_device_properties.
extern "C" const char* rocbuild_describe_card() {
  const hipDeviceProp_t& card = *at::cuda::getCurrentDeviceProperties();
  static std::string json;
  json = c10::str(R"({"name": ")", card.name, R"(", "gcnArchName": ")", card.gcnArchName, R"(", "major": )",
                  card.major, R"(, "minor": )", card.minor, R"(, "total_memory": )", card.totalGlobalMem,
                  R"(, "multi_processor_count": )", card.multiProcessorCount, R"(, "warp_size": )",
                  card.warpSize, R"(, "max_threads_per_multi_processor": )", card.maxThreadsPerMultiProcessor,
                  R"(, "regs_per_multiprocessor": )", card.regsPerMultiprocessor,
                  R"(, "shared_memory_per_block": )", card.sharedMemPerBlock, R"(, "L2_cache_size": )",
                  card.l2CacheSize, "}");
  return json.c_str();
}

// torch's stable ABI.
extern "C" {

int aoti_torch_get_current_cuda_stream(int, void** stream) { return *stream = nullptr, 0; }
int torch_get_current_cuda_blas_handle(void** handle) { return *handle = nullptr, 0; }

int torch_c10_cuda_check_msg(int error, const char*, const char*, unsigned, bool, char** message) {
  *message = error ? strdup(describe(error).c_str()) : nullptr;
  return 0;
}
void torch_c10_cuda_free_error_msg(char* message) { free(message); }

// C = alpha op(A) op(B) + beta C, column by column and summed in float32.
int hipblasHgemm(void*, int op_a, int op_b, int m, int n, int k, const c10::Half* alpha, const c10::Half* a,
                 int lda, const c10::Half* b, int ldb, const c10::Half* beta, c10::Half* c, int ldc) {
  constexpr int kNotTransposed = 111;
  auto at = [](const c10::Half* matrix, int op, long stride, long row, long column) -> float {
    return matrix[op == kNotTransposed ? column * stride + row : row * stride + column];
  };
  std::vector<float> left(long(m) * k), sums(m);
  for (long inner = 0; inner < k; ++inner)
    for (long row = 0; row < m; ++row) left[inner * m + row] = at(a, op_a, lda, row, inner);
  for (long column = 0; column < n; ++column) {
    sums.assign(m, 0.0f);
    for (long inner = 0; inner < k; ++inner) {
      const float factor = at(b, op_b, ldb, inner, column);
      for (long row = 0; row < m; ++row) sums[row] += left[inner * m + row] * factor;
    }
    for (long row = 0; row < m; ++row) {
      c10::Half& out = c[column * ldc + row];
      out = *alpha * sums[row] + (*beta == 0.0f ? 0.0f : *beta * float(out));
    }
  }
  return 0;
}

}  // extern "C"
