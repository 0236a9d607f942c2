// Maps a canvas coordinate to the whole frame, through the very pad and size that placed its region.
__device__ inline float to_frame(float value, int pad, int placed, int size, int origin, int flags) {
  value = (value - pad) / placed * size;
  if (!(flags & UNCLIPPED)) value = clamp(value, 0, size);
  return flags & NORMALIZED ? value / size : value + origin;
}

// Writes a candidate and its angle as a rotated box in the whole frame, and returns the upright box around
// that. See `moved` in boxcar/contract/rotated.py.
__device__ inline float4 turn(float4 box, double angle, const Frame& frame, float* turned) {
  const double scale_x = (double)frame.width / frame.placed_width, scale_y = (double)frame.height / frame.placed_height;
  const float width = box.z - box.x, height = box.w - box.y;
  const bool wide = width >= height;
  const double axis_x = wide ? cos(angle) : -sin(angle), axis_y = wide ? sin(angle) : cos(angle);
  const double along = hypot(axis_x * scale_x, axis_y * scale_y), across = scale_x * scale_y / along;
  const float x = 0.5f * (box.x + box.z) * scale_x + (frame.roi[0] - scale_x * frame.left);
  const float y = 0.5f * (box.y + box.w) * scale_y + (frame.roi[1] - scale_y * frame.top);
  const float w = width * (wide ? along : across), h = height * (wide ? across : along);
  const float a =
      angle + atan2(axis_x * axis_y * (scale_y - scale_x), axis_x * axis_x * scale_x + axis_y * axis_y * scale_y);
  turned[0] = x, turned[1] = y, turned[2] = w, turned[3] = h, turned[4] = a;

  const double cosine = fabs(cos((double)a)), sine = fabs(sin((double)a));
  const double reach_x = 0.5 * (w * cosine + h * sine), reach_y = 0.5 * (w * sine + h * cosine);
  auto edge = [&](float value, int low, int high) {
    if (!(frame.flags & UNCLIPPED)) value = clamp(value, low, high);
    return frame.flags & NORMALIZED ? value / high : value;
  };
  return make_float4(edge(x - reach_x, frame.roi[0], frame.roi[2]), edge(y - reach_y, frame.roi[1], frame.roi[3]),
                     edge(x + reach_x, frame.roi[0], frame.roi[2]), edge(y + reach_y, frame.roi[1], frame.roi[3]));
}

extern "C" __global__ void collect(const float4* candidate_boxes, const float* candidate_scores,
                                   const int* candidate_classes, const int* candidate_rows, int capacity,
                                   const int* kept, int room, View head_keypoints, const float4* anchors, int points,
                                   Table table, float4* boxes, float4* canvas_boxes, float* scores, int* classes,
                                   int* rows, float* keypoints, View angles, float* turned) {
  const int image = blockIdx.y, place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= room) return;
  const u64 slot = (u64)image * room + place, from = (u64)image * capacity + kept[slot];
  const bool real = kept[slot] >= 0;
  const Frame frame = table[image];
  auto frame_x = [&](float x) {
    return to_frame(x, frame.left, frame.placed_width, frame.width, frame.roi[0], frame.flags);
  };
  auto frame_y = [&](float y) {
    return to_frame(y, frame.top, frame.placed_height, frame.height, frame.roi[1], frame.flags);
  };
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
  if (turned && real) boxes[slot] = turn(candidate_boxes[from], angles.at(image, row), frame, turned + slot * 5);
  for (int i = 0; turned && !real && i < 5; ++i) turned[slot * 5 + i] = 0;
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
