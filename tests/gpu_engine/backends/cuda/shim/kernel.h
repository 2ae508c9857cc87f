// What a CUDA kernel takes for granted, for an ordinary C++ compiler.

#define __global__
#define __launch_bounds__(threads)
#define __device__
#define __forceinline__ inline
#define __shared__  // blocks run one after another, so one copy serves

struct Coordinates { unsigned x; };
extern Coordinates blockIdx, threadIdx;
void __syncthreads(), __syncwarp();
float __shfl_xor_sync(unsigned lanes, float value, int distance);

extern bool is_misaligned;
struct float4 {
  float x, y, z, w;
  float4(float x = 0, float y = 0, float z = 0, float w = 0) : x(x), y(y), z(z), w(w) {}
  float4(const float4& other) : float4(other.x, other.y, other.z, other.w) {
    is_misaligned |= (unsigned long)&other % 16 != 0;
  }
} __attribute__((aligned(16)));
#define make_float4 float4

extern "C" float sqrtf(float), expf(float), logf(float), tanhf(float), cosf(float), floorf(float);
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
