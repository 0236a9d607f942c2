extern "C" __global__ void key_levels(View logits, const int* starts, int levels, int longest, float threshold,
                                      u64* keys, int* counts) {
  const int level = blockIdx.y, image = blockIdx.z, list = image * levels + level;
  const int offset = blockIdx.x * blockDim.x + threadIdx.x, size = starts[level + 1] - starts[level];
  if (offset == 0) counts[list] = size;
  if (offset >= size) return;
  const int anchor = starts[level] + offset;
  const float logit = logits.at(image, anchor);
  keys[(u64)list * longest + offset] = logit >= threshold ? make_key(logit, (u32)anchor * levels + level) : 0;
}
