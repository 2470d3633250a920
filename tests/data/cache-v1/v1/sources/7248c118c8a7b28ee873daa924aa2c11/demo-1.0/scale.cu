__global__ void scale_kernel(float* x) { *x *= 2; }
