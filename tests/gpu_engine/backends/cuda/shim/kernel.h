// What a CUDA kernel takes for granted, for an ordinary C++ compiler.

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after another, so one copy serves

struct Coordinates { unsigned x; };
extern Coordinates blockIdx, threadIdx;
void __syncthreads();

extern "C" float sqrtf(float), expf(float), logf(float), tanhf(float), cosf(float), floorf(float);
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
