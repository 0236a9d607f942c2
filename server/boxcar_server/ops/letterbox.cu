constexpr int ROWS = 8;  // of the canvas, for each thread

struct Colours {
  float mean[3], gain[3], fill[3];
};

__device__ inline float blend_floats(float a, float b, float c, float d, float x, float y) {
  return (a * (1.f - x) + b * x) * (1.f - y) + (c * (1.f - x) + d * x) * y;
}

template <typename T>
__device__ void letterbox(Table table, int height, int width, Colours colours, int bgr, int rounded, T* canvas) {
  const Frame frame = table[blockIdx.z];
  const u8* pixels = (const u8*)((u64)frame.address[1] << 32 | frame.address[0]);
  const int x = blockIdx.x * blockDim.x + threadIdx.x, top = blockIdx.y * ROWS;
  const bool resized = frame.placed_height != frame.source_height || frame.placed_width != frame.source_width;

  __shared__ Tap row_taps[ROWS];
  if (resized && threadIdx.x < ROWS)
    row_taps[threadIdx.x] = tap(top + (int)threadIdx.x - frame.top, frame.placed_height, frame.source_height);
  __syncthreads();
  if (x >= width) return;

  const int column = x - frame.left;
  Tap across = resized ? tap(column, frame.placed_width, frame.source_width) : Tap{column, column, 0.f};
  if (across.first == across.second) across.weight = 0.f;
  const int left = across.first * frame.pixel_bytes, right = across.second * frame.pixel_bytes;

#pragma unroll
  for (int y = top; y < top + ROWS; ++y) {
    if (y >= height) break;
    const int row = y - frame.top;
    const bool inside = row >= 0 && row < frame.placed_height && column >= 0 && column < frame.placed_width;
    float values[3];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      if (frame.flags & PREPROCESSED) {
        values[channel] = ((const float*)pixels)[(channel * height + y) * width + x];
        continue;
      }
      const u8* plane = pixels + (bgr ? 2 - channel : channel);
      float value = colours.fill[channel];
      if (inside && !resized) value = plane[row * frame.row_bytes + left];
      if (inside && resized) {
        const Tap down = row_taps[y - top];
        const u8 *upper = plane + down.first * frame.row_bytes, *lower = plane + down.second * frame.row_bytes;
        value = rounded ? blend_bytes(upper[left], upper[right], lower[left], lower[right], across.weight, down.weight)
                        : blend_floats(upper[left], upper[right], lower[left], lower[right], across.weight, down.weight);
      }
      values[channel] = (value - colours.mean[channel]) * colours.gain[channel];
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      store(canvas + ((u64)(blockIdx.z * 3 + channel) * height + y) * width + x, values[channel]);
  }
}

extern "C" __global__ void letterbox_float16(Table table, int height, int width, Colours colours, int bgr,
                                             int rounded, u16* canvas) {
  letterbox(table, height, width, colours, bgr, rounded, canvas);
}

extern "C" __global__ void letterbox_float32(Table table, int height, int width, Colours colours, int bgr,
                                             int rounded, float* canvas) {
  letterbox(table, height, width, colours, bgr, rounded, canvas);
}
