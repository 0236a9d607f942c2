enum Activation { NONE, SIGMOID, SOFTMAX };
constexpr int LOADS = 20;  // that a thread has in flight: this kernel waits on memory, not on arithmetic

// `lanes` neighbouring threads share a row, so that loads coalesce whichever axis is contiguous.
template <typename T>
__device__ void filter_scores(View scores, View objectness, View class_ids, const int* row_counts, Table table,
                              int rows, int columns, int classes, int activation, int background, int lanes,
                              u64* keys, int* counts) {
  const int image = blockIdx.y;
  const Frame& frame = table[image];
  if (frame.max_detections == 0) return;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, lane = thread % lanes;
  const bool real = thread / lanes < (row_counts ? row_counts[image] : rows);
  const int row = real ? thread / lanes : 0;  // spare threads stay, for the shuffles
  const char* first = scores.address(image, row);
  auto raw = [&](int column) { return widen(*(const T*)(first + column * scores.strides[2])); };

  float best = -__uint_as_float(0x7f800000);
  int best_column = columns;
  for (int start = lane; start < columns; start += LOADS * lanes) {
    float values[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) values[i] = raw(min(start + i * lanes, columns - 1));
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int column = start + i * lanes;
      if (column < columns && column != background && values[i] > best) best = values[i], best_column = column;
    }
  }
  for (int step = 1; step < lanes; step *= 2) {
    const float other = __shfl_xor_sync(WHOLE_WARP, best, step);
    const int other_column = __shfl_xor_sync(WHOLE_WARP, best_column, step);
    if (other > best || (other == best && other_column < best_column)) best = other, best_column = other_column;
  }

  double peak = best, total = 0;
  if (activation == SOFTMAX) {
    if (background >= 0) peak = fmaxf(best, raw(background));
    for (int column = lane; column < columns; column += lanes) total += exp(raw(column) - peak);
    for (int step = 1; step < lanes; step *= 2) total += __shfl_xor_sync(WHOLE_WARP, total, step);
  }
  if (!real || best_column == columns) return;

  const float weight = objectness.data ? objectness.at(image, row) : 1.f;
  auto offer = [&](float score, int column) {
    if (activation == SIGMOID) score = (float)(1 / (1 + exp(-(double)score)));
    if (activation == SOFTMAX) score = (float)(exp(score - peak) / total);
    score *= weight;
    const float named = class_ids.data ? class_ids.at(image, row) : column;
    if (!(named >= 0 && named < classes && score > threshold_of(frame, (int)named))) return;
    const int slot = atomicAdd(counts + image, 1);
    keys[(u64)image * rows * columns + slot] = make_key(score, (u32)row * classes + (int)named);
  };
  if (frame.flags & MULTI_LABEL) {
    for (int column = lane; column < columns; column += lanes)
      if (column != background) offer(raw(column), column);
  } else if (lane == 0) {
    offer(best, best_column);
  }
}

extern "C" __global__ void filter_scores(View scores, View objectness, View class_ids, const int* row_counts,
                                         Table table, int rows, int columns, int classes, int activation,
                                         int background, int lanes, u64* keys, int* counts) {
  if (scores.half)
    filter_scores<u16>(scores, objectness, class_ids, row_counts, table, rows, columns, classes, activation,
                       background, lanes, keys, counts);
  else
    filter_scores<float>(scores, objectness, class_ids, row_counts, table, rows, columns, classes, activation,
                         background, lanes, keys, counts);
}
