// Written for CUDA alone, and run as warps.cu is.
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_scan.cuh>

extern "C" __global__ void cub_scan(const int* in, long long* out) {
  typedef cub::WarpScan<int> Scan;
  typedef cub::WarpLoad<int, 1> Load;
  __shared__ Scan::TempStorage scratch[4];
  int own[1], total;
  __shared__ Load::TempStorage unused;
  Load(unused).Load(in + threadIdx.x / 32 * 32, own);
  Scan(scratch[threadIdx.x >> 5]).InclusiveSum(own[0], total);
  out[threadIdx.x] = total;
}
