// Each tile of a list is sorted by one block. A key's rank in the list is then its place in its own
// tile plus its place in each of the others, which a binary search finds.
constexpr int TILE = 1024;

extern "C" __global__ void __launch_bounds__(TILE) sort_tiles(u64* keys, const int* counts, int capacity) {
  __shared__ u64 exchange[2][TILE];
  const int count = counts[blockIdx.y], me = threadIdx.x;
  int turn = 0;
  for (int start = blockIdx.x * TILE; start < count; start += gridDim.x * TILE) {
    u64* tile = keys + (u64)blockIdx.y * capacity + start;
    const int size = min(count - start, TILE);
    u64 key = me < size ? tile[me] : 0;
    for (int run = 2; run / 2 < size; run *= 2) {  // a bitonic sort, only as deep as the tile needs
      for (int distance = run / 2; distance; distance /= 2) {
        u64 other;
        if (distance < 32) {
          other = __shfl_xor_sync(WHOLE_WARP, key, distance);
        } else {
          exchange[turn][me] = key;
          __syncthreads();
          other = exchange[turn][me ^ distance];
          turn ^= 1;
        }
        const bool takes_greater = !(me & distance) == !(me & run);
        if ((other > key) == takes_greater) key = other;
      }
    }
    if (me < size) tile[me] = key;
  }
}

constexpr int SEARCHES = 4;  // that a thread runs side by side, to hide the latency of their loads

// How many keys go before `key` in SEARCHES tiles from `first` on. Equal keys go in tile order.
__device__ inline int keys_before(const u64* list, int count, u64 key, int own_tile, int first) {
  int found[SEARCHES] = {};
  auto advance = [&](int step) {
#pragma unroll
    for (int i = 0; i < SEARCHES; ++i) {
      const int tile = first + i, place = tile * TILE + found[i] + step - 1;
      const bool exists = tile != own_tile && place < count;
      const u64 other = exists ? list[place] : 0;
      if (exists && (tile < own_tile ? other >= key : other > key)) found[i] += step;
    }
  };
  for (int step = TILE / 2; step; step /= 2) advance(step);
  advance(1);
  return found[0] + found[1] + found[2] + found[3];
}

extern "C" __global__ void __launch_bounds__(TILE)
    merge_tiles(const u64* keys, const int* counts, int capacity, int k, u64* best, int* best_counts) {
  const int count = counts[blockIdx.y], tiles = (count + TILE - 1) / TILE;
  const u64* list = keys + (u64)blockIdx.y * capacity;
  best += (u64)blockIdx.y * k;
  if (blockIdx.x == 0 && threadIdx.x == 0) best_counts[blockIdx.y] = min(count, k);
  for (int spare = count + blockIdx.x * TILE + threadIdx.x; spare < k; spare += gridDim.x * TILE) best[spare] = 0;

  // With many tiles, several warps share 32 keys. Those are neighbours, so their searches read the same words.
  __shared__ int ranks[TILE];
  int teams = 1;
  while (teams < 32 && teams * SEARCHES < tiles) teams *= 2;
  const int at_once = TILE / teams, team = threadIdx.x / at_once, me = threadIdx.x % at_once;
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int size = min(count - tile * TILE, TILE);
    for (int start = 0; start < size; start += at_once) {
      const int place = start + me;
      const u64 key = place < size ? list[tile * TILE + place] : 0;
      if (team == 0) ranks[me] = place < size ? place : k;
      __syncthreads();
      int before = 0;
      for (int first = team * SEARCHES; tiles > 1 && first < tiles && place < size && before < k; first += teams * SEARCHES)
        before += keys_before(list, count, key, tile, first);
      if (before) atomicAdd(ranks + me, before);
      __syncthreads();
      const int rank = ranks[me];
      if (team == 0 && rank < k) best[rank] = key;
      if (__syncthreads_or(rank >= k)) break;  // the tile's later keys rank lower still
    }
  }
}
