# As a user of format version 1 would type it.
format_version: 1
name: typed
source: toy-seg.onnx
family: yolov8
labels: [cherry, lime, plum]
input:
  height: 64
  width: 64
  resize: letterbox
  channels: bgr
  mean: [0, 0, 0]
  std: [255, 255, 255]
  fill: [114, 114, 114]
head: {box_format: cxcywh, normalized: false}
mask_size: 32
defaults: {score_threshold: 0.5, iou_threshold: 0.6, class_agnostic: false, multi_label: false}
limits: {max_batch: 2, max_detections: 10, max_candidates: 1000, max_pixels: 1000000, max_bytes: 1000000}
precision: fp32
topology: fused
device: cpu
backend: onnxruntime
outputs: [efficient-nms]
serving: {gpus: [0], instances: 2, queue_delay_us: 100, max_queue: 16, queue_timeout_s: 60}
