enum BoxFormat { XYXY, YXYX, CXCYWH };

struct Coding {
  float variances[4], scale_x, scale_y, max_log_size, min_size;
};

__device__ inline float4 corners(float x, float y, float width, float height) {
  return make_float4(x - 0.5f * width, y - 0.5f * height, x + 0.5f * width, y + 0.5f * height);
}

__device__ inline float4 from_anchor(float4 offsets, float x, float y, float width, float height, Coding coding) {
  auto grow = [&](float log_size) { return exact_exp(log_size > coding.max_log_size ? coding.max_log_size : log_size); };
  return corners(offsets.x * coding.variances[0] * width + x, offsets.y * coding.variances[1] * height + y,
                 grow(offsets.z * coding.variances[2]) * width, grow(offsets.w * coding.variances[3]) * height);
}

// Each side is the mean of its bins' numbers under their softmax. Double precision holds any logit's power.
__device__ inline float4 mean_of_bins(View sides, int image, int row, int bins) {
  double totals[4] = {}, sums[4] = {};
#pragma unroll 4
  for (int bin = 0; bin < bins; ++bin) {
#pragma unroll
    for (int side = 0; side < 4; ++side) {
      const double power = exp((double)sides.at(image, row, 0, side * bins + bin));
      totals[side] += power, sums[side] += power * bin;
    }
  }
  return make_float4(sums[0] / totals[0], sums[1] / totals[1], sums[2] / totals[2], sums[3] / totals[3]);
}

// `bins` is 0 unless the boxes are distances from their anchors.
extern "C" __global__ void decode_boxes(const u64* keys, const int* counts, int capacity, int class_count,
                                        View boxes, const float4* anchors, const float4* proposals, int row_count,
                                        int format, int bins, Coding coding, int clip, Table table,
                                        float4* decoded, float* scores, int* classes, int* rows) {
  const int image = blockIdx.y;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < counts[image]; i += gridDim.x * blockDim.x) {
    const u64 slot = (u64)image * capacity + i, key = keys[slot];
    const u32 index = key ? key_index(key) : 0;
    const int row = index / class_count, class_id = index % class_count;
    float4 box = make_float4(boxes.at(image, row, class_id, 0), boxes.at(image, row, class_id, 1),
                             boxes.at(image, row, class_id, 2), boxes.at(image, row, class_id, 3));
    if (bins) {
      const float4 from = anchors[row], sides = bins > 1 ? mean_of_bins(boxes, image, row, bins) : box;
      box = make_float4(from.x - sides.x * from.z, from.y - sides.y * from.w, from.x + sides.z * from.z,
                        from.y + sides.w * from.w);
    } else if (proposals) {
      const float4 around = proposals[image * row_count + row];
      const float width = around.z - around.x, height = around.w - around.y;
      box = from_anchor(box, around.x + 0.5f * width, around.y + 0.5f * height, width, height, coding);
    } else if (anchors) {
      box = from_anchor(box, anchors[row].x, anchors[row].y, anchors[row].z, anchors[row].w, coding);
    } else if (format == CXCYWH) {
      box = corners(box.x, box.y, box.z, box.w);
    } else if (format == YXYX) {
      box = make_float4(box.y, box.x, box.w, box.z);
    }
    box = make_float4(box.x * coding.scale_x, box.y * coding.scale_y, box.z * coding.scale_x, box.w * coding.scale_y);
    bool valid = key && isfinite(box.x) && isfinite(box.y) && isfinite(box.z) && isfinite(box.w);
    box = make_float4(fminf(box.x, box.z), fminf(box.y, box.w), fmaxf(box.x, box.z), fmaxf(box.y, box.w));
    if (clip) {
      const Frame& frame = table[image];
      const float right = frame.left + frame.placed_width, bottom = frame.top + frame.placed_height;
      box = make_float4(clamp(box.x, frame.left, right), clamp(box.y, frame.top, bottom),
                        clamp(box.z, frame.left, right), clamp(box.w, frame.top, bottom));
    }
    valid = valid && box.z - box.x >= coding.min_size && box.w - box.y >= coding.min_size;
    decoded[slot] = valid ? box : make_float4(0, 0, 0, 0);
    scores[slot] = valid ? key_score(key) : 0;
    classes[slot] = valid ? class_id : -1;
    rows[slot] = row;
  }
}
