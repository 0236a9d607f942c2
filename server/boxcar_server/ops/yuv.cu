// See `YuvResize` in yuv.py.
struct Geometry {
  int height, width, sample_bytes;  // of the stored frame
  int shown_width;                  // once its pixels are square
  int row[3], column[3];            // of a pixel in that frame: from its y and x in the region, and 1
  int region_height, region_width, placed_height, placed_width;
};

struct Matrix {
  float black, gain, red_v, green_u, green_v, blue_u;
};

__device__ inline float sample(const u8* planes, const Geometry& frame, int row, int column) {
  const int at = row * frame.width + column;
  return frame.sample_bytes == 1 ? planes[at] : ((const u16*)planes)[at] / 256.f;
}

__device__ inline void rgb_at(const u8* planes, const Geometry& frame, const Matrix& matrix, int y, int x, int* rgb) {
  const int row = frame.row[0] * y + frame.row[1] * x + frame.row[2];
  const int column = frame.column[0] * y + frame.column[1] * x + frame.column[2];
  const Tap across = frame.shown_width == frame.width ? Tap{column, column, 0.f} : tap(column, frame.shown_width, frame.width);
  const float luma = sample(planes, frame, row, across.first) * (1.f - across.weight) +
                     sample(planes, frame, row, across.second) * across.weight;
  const int pair = (across.weight > 0.5f ? across.second : across.first) & ~1;
  const float u = sample(planes, frame, frame.height + row / 2, pair) - 128.f;
  const float v = sample(planes, frame, frame.height + row / 2, pair + 1) - 128.f;
  const float grey = (luma - matrix.black) * matrix.gain;
  rgb[0] = __float2int_rn(clamp(grey + matrix.red_v * v, 0.f, 255.f));
  rgb[1] = __float2int_rn(clamp(grey + matrix.green_u * u + matrix.green_v * v, 0.f, 255.f));
  rgb[2] = __float2int_rn(clamp(grey + matrix.blue_u * u, 0.f, 255.f));
}

extern "C" __global__ void resize(const u8* planes, Geometry frame, Matrix matrix, u8* placed) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
  if (x >= frame.placed_width) return;
  const Tap down = tap(y, frame.placed_height, frame.region_height);
  Tap across = tap(x, frame.placed_width, frame.region_width);
  if (across.first == across.second) across.weight = 0.f;

  int a[3], b[3], c[3], d[3];
  rgb_at(planes, frame, matrix, down.first, across.first, a);
  rgb_at(planes, frame, matrix, down.first, across.second, b);
  rgb_at(planes, frame, matrix, down.second, across.first, c);
  rgb_at(planes, frame, matrix, down.second, across.second, d);
#pragma unroll
  for (int channel = 0; channel < 3; ++channel)
    placed[(y * frame.placed_width + x) * 3 + channel] =
        blend_bytes(a[channel], b[channel], c[channel], d[channel], across.weight, down.weight);
}
