// A candidate's fate does not depend on that of any other, so every pair of tiles is compared at once.
// The arithmetic is that of boxcar/contract/rotated.py, in the same order.
constexpr int TILE = 64;

struct alignas(16) Gaussian {
  float x, y, along, across, mean, cos, sin;
  int class_id;
};

extern "C" __global__ void make_gaussians(const float4* boxes, const int* classes, const int* rows, const int* counts,
                                          int capacity, View angles, Gaussian* gaussians, int* left) {
  const int image = blockIdx.y;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < counts[image]; i += gridDim.x * blockDim.x) {
    const u64 slot = (u64)image * capacity + i;
    const float4 box = boxes[slot];
    const float width = box.z - box.x, height = box.w - box.y, angle = angles.at(image, rows[slot]);
    const int class_id = isfinite(angle) ? classes[slot] : -1;
    gaussians[slot] = Gaussian{0.5f * (box.x + box.z), 0.5f * (box.y + box.w), width * width / 12,
                               height * height / 12, width * height / 12, (float)cos((double)angle),
                               (float)sin((double)angle), class_id};
    left[slot] = class_id;
  }
}

__device__ inline float square(float value) { return value * value; }

// Whether the squared affinity is over `limit`. Two bounds spare most pairs the exponential: `reach` is
// how far apart, squared and in summed variances, two centres can be, and exp(-x) is at most 1 / (1 + x).
__device__ inline bool overlap(const Gaussian& a, const Gaussian& b, float limit, float reach) {
  const float dx = a.x - b.x, dy = a.y - b.y;
  if (dx * dx + dy * dy > reach * (a.along + a.across + b.along + b.across)) return false;
  const float cosine = a.cos * b.cos + a.sin * b.sin, sine = a.sin * b.cos - a.cos * b.sin;
  const float determinant = (a.mean * a.mean + b.mean * b.mean) +
                            (a.along * b.across + b.along * a.across) * square(cosine) +
                            (a.along * b.along + a.across * b.across) * square(sine);
  auto spread = [&](const Gaussian& g) {
    return g.across * square(dx * g.cos + dy * g.sin) + g.along * square(dy * g.cos - dx * g.sin);
  };
  const float exponent = -(spread(a) + spread(b)) / (determinant + determinant);
  const float likeness = a.mean * b.mean * 4 / determinant;
  return likeness > 0.999f * limit * (1 - exponent) && likeness * exact_exp(exponent) > limit;
}

extern "C" __global__ void __launch_bounds__(TILE)
    drop_overlapped(const Gaussian* gaussians, const int* counts, int capacity, Table table, int* left) {
  __shared__ Gaussian earlier[TILE];
  const u64 image = blockIdx.y;
  const Frame& frame = table[image];
  const bool agnostic = frame.flags & CLASS_AGNOSTIC;
  const float limit = square(frame.iou_threshold * (2 - frame.iou_threshold) + 1e-7f);
  if (limit >= 1) return;
  const float reach = -2.02f * logf(limit) + 0.01f;
  const int count = counts[image], me = threadIdx.x;
  const long long tiles = (count + TILE - 1) / TILE;
  gaussians += image * capacity, left += image * capacity;

  for (long long pair = blockIdx.x; pair < tiles * (tiles + 1) / 2; pair += gridDim.x) {
    const long long own_tile = (sqrt(8.0 * pair + 1) - 1) / 2;  // pairs are numbered along the rows of a triangle
    const int start = (pair - own_tile * (own_tile + 1) / 2) * TILE, index = own_tile * TILE + me;
    __syncthreads();
    if (start + me < count) earlier[me] = gaussians[start + me];
    __syncthreads();
    if (index >= count || ((volatile int*)left)[index] < 0) continue;
    const Gaussian mine = gaussians[index];
    for (int i = 0; i < min(TILE, index - start); ++i) {
      const int class_id = earlier[i].class_id;
      if ((agnostic ? class_id >= 0 : class_id == mine.class_id) && overlap(earlier[i], mine, limit, reach)) {
        left[index] = -1;
        break;
      }
    }
  }
}
