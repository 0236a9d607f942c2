// Shared by every kernel. It includes no CUDA header, so NVRTC alone can compile them.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 WHOLE_WARP = 0xffffffffu;

__device__ inline float widen(float value) { return value; }

__device__ inline float widen(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ inline void store(float* to, float value) { *to = value; }

__device__ inline void store(u16* to, float value) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  *to = half;
}

__device__ inline float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// Rounded from double precision, which makes it the very number that NumPy gives.
__device__ inline float exact_exp(float value) { return (float)exp((double)value); }

// The two source pixels that one canvas pixel blends along an axis.
struct Tap {
  int first, second;
  float weight;
};

__device__ inline Tap tap(int position, int placed, int size) {
  float source = (float)((position + 0.5) * (1.0 / ((double)placed / size)) - 0.5);
  float below = floorf(source);
  return {min(max((int)below, 0), size - 1), min(max((int)below + 1, 0), size - 1), source - below};
}

__device__ inline int fixed(float weight) { return __float2int_rn(weight * 2048.f); }

// OpenCV's 8-bit bilinear arithmetic, to the bit.
__device__ inline float blend_bytes(int a, int b, int c, int d, float x, float y) {
  int upper = a * fixed(1.f - x) + b * fixed(x), lower = c * fixed(1.f - x) + d * fixed(x);
  return ((fixed(1.f - y) * (upper >> 4) >> 16) + (fixed(y) * (lower >> 4) >> 16) + 2) >> 2;
}

// An FP16 or FP32 array of up to four axes, with any strides. `data` is null for an absent one.
struct View {
  const char* data;
  long long strides[4];
  long long half;

  __device__ const char* address(int a, int b, int c = 0, int d = 0) const {
    return data + a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
  }
  __device__ float at(int a, int b, int c = 0, int d = 0) const {
    const char* item = address(a, b, c, d);
    return half ? widen(*(const u16*)item) : *(const float*)item;
  }
};

// The frame table. table.py describes it, and declares `Frame` and `Flag`.
__device__ inline float threshold_of(const Frame& frame, int class_id) {
  const float own = ((const float*)(&frame + 1))[class_id];
  return own != 0 ? own : frame.score_threshold;
}

struct Table {
  const int* rows;
  long long words;

  __device__ const Frame& operator[](int frame) const { return *(const Frame*)(rows + frame * words); }
};

// Sort keys; see keys.py.
__device__ inline u64 make_key(float score, u32 index) {
  u32 bits = __float_as_uint(score);
  return (u64)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | (u32)~index;
}

__device__ inline float key_score(u64 key) {
  u32 bits = key >> 32;
  return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

__device__ inline u32 key_index(u64 key) { return ~(u32)key; }
