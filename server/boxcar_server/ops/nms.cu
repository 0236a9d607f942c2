// A candidate's rivals are the better ones that would suppress it, if they survive themselves.
// `find_rivals` spreads the search over the whole GPU for a frame's best candidates. `settle` then
// takes a chunk at a time, best first, in one block for each frame, and stops once it has enough.
constexpr int CHUNK = 1024, CHUNK_WORDS = CHUNK / 32, MOST_SEARCHED = 5 * CHUNK;

struct Candidates {
  const float4* boxes;
  const int* classes;
  float threshold, grow;
  bool agnostic;

  __device__ Candidates(const float4* boxes, const int* classes, const Frame& frame)
      : boxes(boxes), classes(classes), threshold(frame.iou_threshold), grow(frame.flags & PLUS_ONE ? 1.f : 0.f),
        agnostic(frame.flags & CLASS_AGNOSTIC) {}

  __device__ float4 box(int i) const {
    const float4 corners = boxes[i];
    return make_float4(corners.x, corners.y, corners.z + grow, corners.w + grow);
  }

  __device__ bool suppresses(int better, float4 b, int class_id) const {
    const float4 a = box(better);
    const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    if (classes[better] != class_id && !agnostic) return false;
    if (width <= 0 || height <= 0) return threshold < 0;
    const float shared = width * height;
    return shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared) > threshold;
  }

  // As bits, the rivals of `index` among those of the 32 candidates of `word` that `among` selects.
  __device__ u32 rivals(int index, int word, u32 among) const {
    const float4 mine = box(index);
    const int class_id = classes[index];
    if (word == index / 32) among &= (1u << index % 32) - 1;
    u32 found = 0;
#pragma unroll 8
    for (int bit = 0; bit < 32; ++bit)
      if (among >> bit & 1 && suppresses(word * 32 + bit, mine, class_id)) found |= 1u << bit;
    return found;
  }
};

// `rivals` is (B, searched / 32, searched). Each warp takes 32 candidates against 32 better ones.
extern "C" __global__ void find_rivals(const float4* boxes, const int* classes, const int* counts, int capacity,
                                       Table table, int searched, u32* rivals) {
  const u64 image = blockIdx.y;
  const Candidates candidates(boxes + image * capacity, classes + image * capacity, table[image]);
  const int count = min(counts[image], searched), words = (count + 31) / 32;
  const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, warps = gridDim.x * blockDim.x / 32;
  for (int pair = warp; pair < words * (words + 1) / 2; pair += warps) {
    const int own_word = (sqrtf(8.f * pair + 1) - 1) / 2;  // pairs are numbered along the rows of a triangle
    const int word = pair - own_word * (own_word + 1) / 2, index = own_word * 32 + threadIdx.x % 32;
    if (index < count)
      rivals[(image * (searched / 32) + word) * searched + index] = candidates.rivals(index, word, WHOLE_WARP);
  }
}

// Without `rivals`, nothing is suppressed.
extern "C" __global__ void __launch_bounds__(CHUNK, 1)
    settle(const float4* boxes, const int* classes, const int* counts, int capacity, Table table, int searched,
           u32* rivals, int room, int* kept, int* kept_counts) {
  __shared__ u32 earlier[MOST_SEARCHED / 32], survivors[CHUNK_WORDS];
  const u64 image = blockIdx.x;
  const Candidates candidates(boxes + image * capacity, classes + image * capacity, table[image]);
  const int count = counts[image], wanted = min(max(table[image].max_detections, 0), room);
  const int my_word = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (rivals) rivals += image * (searched / 32) * searched;
  kept += image * room;

  int total = 0;
  for (int start = 0; start < count && total < wanted; start += CHUNK) {
    const int index = start + threadIdx.x, first_word = start / 32;
    const bool was_searched = start < searched;
    bool alive = index < count && candidates.classes[index] >= 0;
    if (alive && rivals && was_searched) {
      u32 beaten = 0;
#pragma unroll 32
      for (int word = 0; word < first_word; ++word) beaten |= rivals[word * searched + index] & earlier[word];
      alive = !beaten;
    } else if (alive && rivals) {
      const float4 mine = candidates.box(index);
      const int class_id = candidates.classes[index];
#pragma unroll 4
      for (int i = 0; i < total; ++i) alive &= !candidates.suppresses(kept[i], mine, class_id);
    }
    u32 living = __ballot_sync(WHOLE_WARP, alive);
    if (lane == 0) survivors[my_word] = living;
    __syncthreads();

    // Rivals inside the chunk. One that was not searched puts them where the first chunk had its own.
    u32* mine = rivals + (was_searched ? first_word * searched + index : threadIdx.x);
    u32 contested = 0;
    for (int word = 0; alive && rivals && !was_searched && word <= my_word; ++word)
      mine[word * searched] = candidates.rivals(index, first_word + word, survivors[word]);
    if (alive && rivals) {
#pragma unroll
      for (int word = 0; word < CHUNK_WORDS; ++word)
        contested |= ((word <= my_word ? mine[word * searched] : 0) & survivors[word] ? 1u : 0u) << word;
    }

    // Greedy NMS is the one fixed point of "survive unless a rival does". Each round settles at least
    // one more link of every chain of rivals, and real chains are short.
    for (bool changed = true; changed;) {
      u32 beaten = 0;
      for (u32 rest = contested; rest && !beaten; rest &= rest - 1)
        beaten = mine[(__ffs(rest) - 1) * searched] & survivors[__ffs(rest) - 1];
      const u32 before = living;
      living = __ballot_sync(WHOLE_WARP, alive && !beaten);
      changed = __syncthreads_or(living != before);
      if (lane == 0) survivors[my_word] = living;
      __syncthreads();
    }

    int place = total + __popc(living & ((1u << lane) - 1));
    for (int word = 0; word < CHUNK_WORDS; ++word) {
      if (word < my_word) place += __popc(survivors[word]);
      total += __popc(survivors[word]);
    }
    if (living >> lane & 1 && place < wanted) kept[place] = index;
    if (was_searched && lane == 0) earlier[first_word + my_word] = living;
    __syncthreads();
  }
  total = min(total, wanted);
  for (int spare = total + threadIdx.x; spare < room; spare += CHUNK) kept[spare] = -1;
  if (threadIdx.x == 0) kept_counts[image] = total;
}
