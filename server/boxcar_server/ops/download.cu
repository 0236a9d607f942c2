struct Transfer {
  const u8* from;
  u8* to;
  long long frame_bytes, row_bytes;  // without rows, the whole frame goes
};

struct Transfers {
  Transfer of[8];
};

extern "C" __global__ void download(Transfers transfers, const int* counts) {
  const int image = blockIdx.y;
  Transfer transfer = transfers.of[0];
#pragma unroll
  for (int i = 1; i < 8; ++i)
    if (i == blockIdx.z) transfer = transfers.of[i];
  const u8* from = transfer.from + image * transfer.frame_bytes;
  u8* to = transfer.to + image * transfer.frame_bytes;
  const long long bytes = transfer.row_bytes ? counts[image] * transfer.row_bytes : transfer.frame_bytes;
  const long long words = ((u64)from | (u64)to) % 16 ? 0 : bytes / 16;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  for (long long i = thread; i < words; i += threads) ((uint4*)to)[i] = ((const uint4*)from)[i];
  for (long long i = words * 16 + thread; i < bytes; i += threads) to[i] = from[i];
}
