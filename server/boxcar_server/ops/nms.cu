// One block for each frame takes the candidates a chunk at a time, best first: it drops those that an
// earlier chunk's survivors suppress, settles the rest among themselves, and stops once it has enough.
constexpr int THREADS = 1024, CHUNK = 256, PARTS = THREADS / CHUNK, WORDS = CHUNK / 32;

__device__ inline bool overlaps(float4 a, float4 b, float threshold) {
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  if (width <= 0 || height <= 0) return threshold < 0;
  const float shared = width * height;
  return shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared) > threshold;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nms(const float4* boxes, const int* classes, const int* counts, int capacity, Table table, int suppress, int room,
        int* kept, int* kept_counts) {
  __shared__ float4 tile_boxes[THREADS];
  __shared__ int tile_groups[THREADS];
  __shared__ u32 alive[WORDS], survivors[WORDS], rivals[WORDS][CHUNK];

  const Frame frame = table[blockIdx.x];
  const int count = counts[blockIdx.x], wanted = min(frame.max_detections, room);
  const int me = threadIdx.x % CHUNK, part = threadIdx.x / CHUNK, word = me / 32;
  const bool first_lane = me % 32 == 0;
  const u32 bit = 1u << me % 32;
  const float threshold = frame.iou_threshold, grow = frame.flags & PLUS_ONE ? 1.f : 0.f;
  boxes += (u64)blockIdx.x * capacity, classes += (u64)blockIdx.x * capacity, kept += (u64)blockIdx.x * room;
  auto box_of = [&](int i) { return make_float4(boxes[i].x, boxes[i].y, boxes[i].z + grow, boxes[i].w + grow); };
  auto group_of = [&](int i) { return frame.flags & CLASS_AGNOSTIC ? min(classes[i], 0) : classes[i]; };

  int total = 0;
  for (int start = 0; start < count && total < wanted; start += CHUNK) {
    const int index = start + me, group = index < count ? group_of(index) : -1;
    const float4 box = group >= 0 ? box_of(index) : make_float4(0, 0, 0, 0);
    if (threadIdx.x < WORDS) alive[threadIdx.x] = WHOLE_WARP;
    __syncthreads();

    bool dead = group < 0;
    for (int base = 0; suppress && base < total; base += THREADS) {
      const int size = min(total - base, THREADS);
      if (threadIdx.x < size) {
        tile_boxes[threadIdx.x] = box_of(kept[base + threadIdx.x]);
        tile_groups[threadIdx.x] = group_of(kept[base + threadIdx.x]);
      }
      __syncthreads();
#pragma unroll 4
      for (int other = part; other < size; other += PARTS)
        if (tile_groups[other] == group) dead |= overlaps(tile_boxes[other], box, threshold);
      __syncthreads();
    }
    const u32 living = __ballot_sync(WHOLE_WARP, !dead);
    if (first_lane) atomicAnd(alive + word, living);
    if (part == 0) tile_boxes[me] = box, tile_groups[me] = group;
    __syncthreads();

    // A candidate's rivals are the better ones in its chunk that would suppress it if they survive.
    for (int w = part; w < WORDS; w += PARTS) {
      u32 found = 0;
      for (u32 rest = suppress && w <= word ? alive[w] : 0; rest; rest &= rest - 1) {
        const int other = w * 32 + __ffs(rest) - 1;
        if (other < me && tile_groups[other] == group && overlaps(tile_boxes[other], box, threshold))
          found |= 1u << other % 32;
      }
      rivals[w][me] = found;
    }
    if (threadIdx.x < WORDS) survivors[threadIdx.x] = alive[threadIdx.x];
    __syncthreads();

    // Greedy NMS is the one fixed point of "survive unless a rival does". Each round settles at least
    // one more link of every chain of rivals, and real chains are short.
    for (bool changed = true; changed;) {
      u32 beaten = 0;
      for (int w = 0; part == 0 && w <= word; ++w) beaten |= rivals[w][me] & survivors[w];
      const u32 next = __ballot_sync(WHOLE_WARP, !beaten) & alive[word];
      changed = __syncthreads_or(part == 0 && next != survivors[word]);
      if (part == 0 && first_lane) survivors[word] = next;
      __syncthreads();
    }

    int place = total + __popc(survivors[word] & (bit - 1));
    for (int w = 0; w < WORDS; ++w) {
      if (w < word) place += __popc(survivors[w]);
      total += __popc(survivors[w]);
    }
    if (part == 0 && survivors[word] & bit && place < wanted) kept[place] = index;
  }
  total = min(total, wanted);
  for (int spare = total + threadIdx.x; spare < room; spare += THREADS) kept[spare] = -1;
  if (threadIdx.x == 0) kept_counts[blockIdx.x] = total;
}
