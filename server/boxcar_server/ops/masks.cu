constexpr int TILE = 32;  // mask cells along a side, for each block
constexpr int MOST_PROTOTYPES = 256;

__device__ inline u8 to_byte(float logit) { return __float2int_rn(255.f / (1.f + expf(-logit))); }

// One axis of a tile. Its cells blend prototype cells that sit in at most 2 * TILE slots: a run of
// neighbours where the box is small, and otherwise two for each mask cell.
struct Axis {
  float start, step;
  int cells, from, size, first, slots;
  bool run;

  __device__ Axis(float low, float high, int cells, int mask_size, int from)
      : start(low - 0.5f), step((high - 0.5f - start) / mask_size), cells(cells), from(from),
        size(min(mask_size - from, TILE)) {
    first = position(0);
    const int span = (int)position(size - 1) + 2 - first;
    run = span <= 2 * size;
    slots = run ? span : 2 * size;
  }
  __device__ float position(int i) const { return clamp(start + (from + i) * step + 0.5f * step, 0, cells - 1); }
  __device__ int cell(int slot) const { return min(run ? first + slot : (int)position(slot / 2) + slot % 2, cells - 1); }
  __device__ int slot(int i) const { return run ? (int)position(i) - first : 2 * i; }
  __device__ float weight(int i) const { return position(i) - (int)position(i); }
};

template <typename T>
__device__ inline float mix(const char* cell, long long stride, const float* weights, int count) {
  float logit = 0;
#pragma unroll 32
  for (int i = 0; i < count; ++i) logit = fmaf(weights[i], widen(*(const T*)(cell + i * stride)), logit);
  return logit;
}

// Mixing and RoIAlign are both linear, so each prototype cell is mixed once and one plane is sampled.
extern "C" __global__ void __launch_bounds__(512, 2)
    prototype_masks(View prototypes, View coefficients, const float4* boxes, const int* rows, const int* counts,
                    int room, int count, int height, int width, float scale_x, float scale_y, int size, u8* masks) {
  __shared__ float weights[MOST_PROTOTYPES], logits[2 * TILE][2 * TILE + 1];
  const int image = blockIdx.z, tiles = (size + TILE - 1) / TILE;
  for (int place = blockIdx.y; place < counts[image]; place += gridDim.y) {
    const u64 slot = (u64)image * room + place;
    if (threadIdx.x < count) weights[threadIdx.x] = coefficients.at(image, rows[slot], threadIdx.x);
    const float4 box = boxes[slot];
    const Axis x(box.x * scale_x, box.z * scale_x, width, size, blockIdx.x % tiles * TILE);
    const Axis y(box.y * scale_y, box.w * scale_y, height, size, blockIdx.x / tiles * TILE);
    __syncthreads();

    for (int item = threadIdx.x; item < x.slots * y.slots; item += blockDim.x) {
      const int i = item % x.slots, j = item / x.slots;
      const char* cell = prototypes.address(image, 0, y.cell(j), x.cell(i));
      logits[j][i] = prototypes.half ? mix<u16>(cell, prototypes.strides[1], weights, count)
                                     : mix<float>(cell, prototypes.strides[1], weights, count);
    }
    __syncthreads();

    const int i = threadIdx.x % TILE;
    for (int j = threadIdx.x / TILE; i < x.size && j < y.size; j += blockDim.x / TILE) {
      const float *upper = &logits[y.slot(j)][x.slot(i)], *lower = &logits[y.slot(j) + 1][x.slot(i)];
      const float above = upper[0] + (upper[1] - upper[0]) * x.weight(i);
      const float below = lower[0] + (lower[1] - lower[0]) * x.weight(i);
      masks[(slot * size + y.from + j) * size + x.from + i] = to_byte(above + (below - above) * y.weight(j));
    }
  }
}

extern "C" __global__ void class_masks(View logits, const int* classes, const int* counts, int cells, u8* masks) {
  const int image = blockIdx.y, place = blockIdx.x;
  if (place >= counts[image]) return;
  const u64 slot = (u64)image * gridDim.x + place;
  for (int cell = threadIdx.x; cell < cells; cell += blockDim.x)
    masks[slot * cells + cell] = to_byte(logits.at(image, place, classes[slot], cell));
}
