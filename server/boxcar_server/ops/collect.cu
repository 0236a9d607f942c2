// Maps a canvas coordinate to the frame, through the very pad and size that placed the frame.
__device__ inline float to_frame(float value, int pad, int placed, int size, int flags) {
  value = (value - pad) / placed * size;
  if (!(flags & UNCLIPPED)) value = clamp(value, 0, size);
  return flags & NORMALIZED ? value / size : value;
}

extern "C" __global__ void collect(const float4* candidate_boxes, const float* candidate_scores,
                                   const int* candidate_classes, const int* candidate_rows, int capacity,
                                   const int* kept, int room, View head_keypoints, const float4* anchors, int points,
                                   Table table, float4* boxes, float4* canvas_boxes, float* scores, int* classes,
                                   int* rows, float* keypoints) {
  const int image = blockIdx.y, place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= room) return;
  const u64 slot = (u64)image * room + place, from = (u64)image * capacity + kept[slot];
  const bool real = kept[slot] >= 0;
  const Frame frame = table[image];
  auto frame_x = [&](float x) { return to_frame(x, frame.left, frame.placed_width, frame.width, frame.flags); };
  auto frame_y = [&](float y) { return to_frame(y, frame.top, frame.placed_height, frame.height, frame.flags); };
  auto canvas_x = [&](float x) { return clamp(x, frame.left, frame.left + frame.placed_width); };
  auto canvas_y = [&](float y) { return clamp(y, frame.top, frame.top + frame.placed_height); };

  boxes[slot] = canvas_boxes[slot] = make_float4(0, 0, 0, 0);
  if (real) {
    const float4 box = candidate_boxes[from];
    boxes[slot] = make_float4(frame_x(box.x), frame_y(box.y), frame_x(box.z), frame_y(box.w));
    canvas_boxes[slot] = make_float4(canvas_x(box.x), canvas_y(box.y), canvas_x(box.z), canvas_y(box.w));
  }
  const int row = real ? candidate_rows[from] : 0;
  scores[slot] = real ? candidate_scores[from] : 0;
  classes[slot] = real ? candidate_classes[from] : -1;
  rows[slot] = row;
  for (int i = 0; i < points; ++i) {
    float* point = keypoints + (slot * points + i) * 3;
    const int column = i * (anchors ? 2 : 3);
    float x = head_keypoints.at(image, row, column), y = head_keypoints.at(image, row, column + 1);
    if (anchors) x = anchors[row].x + x * anchors[row].z, y = anchors[row].y + y * anchors[row].w;
    point[0] = real ? frame_x(x) : 0;
    point[1] = real ? frame_y(y) : 0;
    point[2] = !real ? 0 : anchors ? 1 : head_keypoints.at(image, row, column + 2);
  }
}
