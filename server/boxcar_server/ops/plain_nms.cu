// A row of the frame table for a head with one class.
struct Row {
  Frame frame;
  float threshold;
};

extern "C" __global__ void fill_table(Row row, Row* table) { table[blockIdx.x] = row; }

extern "C" __global__ void look_up(const int* values, int value_count, const int* indices, const int* marks,
                                   const int* counts, int length, int* found) {
  const u64 image = blockIdx.y;
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= length) return;
  const u64 slot = image * length + place;
  found[slot] = place < counts[image] && marks[slot] >= 0 ? values[image * value_count + indices[slot]] : -1;
}
