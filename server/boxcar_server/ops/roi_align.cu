constexpr float MOST_SAMPLES = 256, FARTHEST = 1e18f;

struct Level {
  const void* features;
  long long height, width;
};

struct Pyramid {
  Level levels[8];
};

struct Scales {
  float of[8];
};

struct Pooling {
  int levels, channels, size, sampling_ratio, aligned, level_offset;
};

// The two cells that a sample blends along an axis. A sample off the map has no weight.
struct Sample {
  int first, second;
  float first_weight, second_weight;
};

__device__ inline Sample sample(float position, int cells) {
  if (!(position >= -1 && position <= cells)) return {0, 0, 0, 0};
  position = clamp(position, 0, cells - 1);
  const int first = position;
  return {first, min(first + 1, cells - 1), 1 - (position - first), position - first};
}

template <typename T, int N>
struct alignas(sizeof(T) * N) Channels {
  T of[N];
};

// One block pools one box. Each thread takes N neighbouring channels of a bin, in one load a cell.
template <typename T, int N>
__device__ void pool(Level level, float4 box, bool real, Pooling pooling, T* pooled) {
  typedef Channels<T, N> Pack;
  const int packs = pooling.channels / N, size = pooling.size, height = level.height, width = level.width;
  const Pack* features = (const Pack*)level.features + (u64)blockIdx.y * height * width * packs;
  const float smallest = pooling.aligned ? 0 : 1;
  const float bin_width = fmaxf(box.z - box.x, smallest) / size, bin_height = fmaxf(box.w - box.y, smallest) / size;
  const int across = pooling.sampling_ratio > 0 ? pooling.sampling_ratio : fminf(ceilf(bin_width), MOST_SAMPLES);
  const int down = !real ? 0 : pooling.sampling_ratio > 0 ? pooling.sampling_ratio : fminf(ceilf(bin_height), MOST_SAMPLES);
  const float step_x = bin_width / max(across, 1), step_y = bin_height / max(down, 1);
  const float share = 1.f / max(across * down, 1);

  for (int item = threadIdx.x; item < size * size * packs; item += blockDim.x) {
    const int pack = item % packs, bin_x = item / packs % size, bin_y = item / packs / size;
    float sums[N] = {};
    auto add = [&](int y, int x, float weight) {
      const Pack cell = features[(y * width + x) * packs + pack];
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] = fmaf(weight, widen(cell.of[i]), sums[i]);
    };
    for (int j = 0; j < down; ++j) {
      const Sample y = sample(box.y + bin_y * bin_height + (j + 0.5f) * step_y, height);
#pragma unroll 2
      for (int i = 0; i < across; ++i) {
        const Sample x = sample(box.x + bin_x * bin_width + (i + 0.5f) * step_x, width);
        add(y.first, x.first, y.first_weight * x.first_weight);
        add(y.first, x.second, y.first_weight * x.second_weight);
        add(y.second, x.first, y.second_weight * x.first_weight);
        add(y.second, x.second, y.second_weight * x.second_weight);
      }
    }
    Pack result;
#pragma unroll
    for (int i = 0; i < N; ++i) store(result.of + i, sums[i] * share);
    ((Pack*)pooled)[item] = result;
  }
}

template <typename T>
__device__ void roi_align(const Pyramid& pyramid, const Scales& scales, const float4* boxes, const int* counts,
                          Pooling pooling, float canonical_size, T* pooled) {
  const u64 slot = (u64)blockIdx.y * gridDim.x + blockIdx.x;
  const float4 given = boxes[slot];
  const bool real = (int)blockIdx.x < counts[blockIdx.y] && fabsf(given.x) < FARTHEST && fabsf(given.y) < FARTHEST &&
                    fabsf(given.z) < FARTHEST && fabsf(given.w) < FARTHEST;
  const float4 box = real ? given : make_float4(0, 0, 0, 0);
  const float relative = sqrtf((box.z - box.x) * (box.w - box.y)) / canonical_size;

  // floor(log2(relative) + 1e-6) + level_offset, clamped to the pyramid
  Level level = pyramid.levels[0];
  float scale = scales.of[0];
#pragma unroll
  for (int i = 1; i < 8; ++i)
    if (i < pooling.levels && relative >= ldexpf(0.9999993f, i - pooling.level_offset))
      level = pyramid.levels[i], scale = scales.of[i];

  const float shift = pooling.aligned ? 0.5f : 0;
  const float4 scaled = make_float4(box.x * scale - shift, box.y * scale - shift, box.z * scale - shift, box.w * scale - shift);
  pooled += slot * pooling.size * pooling.size * pooling.channels;
  constexpr int WIDE = 16 / sizeof(T);
  if (pooling.channels % WIDE == 0 && (u64)level.features % 16 == 0)
    pool<T, WIDE>(level, scaled, real, pooling, pooled);
  else
    pool<T, 1>(level, scaled, real, pooling, pooled);
}

extern "C" __global__ void roi_align_float16(Pyramid pyramid, Scales scales, const float4* boxes, const int* counts,
                                             Pooling pooling, float canonical_size, u16* pooled) {
  roi_align(pyramid, scales, boxes, counts, pooling, canonical_size, pooled);
}

extern "C" __global__ void roi_align_float32(Pyramid pyramid, Scales scales, const float4* boxes, const int* counts,
                                             Pooling pooling, float canonical_size, float* pooled) {
  roi_align(pyramid, scales, boxes, counts, pooling, canonical_size, pooled);
}
