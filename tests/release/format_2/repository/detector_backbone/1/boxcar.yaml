format_version: 2
name: detector
source: /models/toy-seg.onnx
family: yolov8
input:
  height: 64
  width: 64
  resize: letterbox
  min_size: 800
  max_size: 1333
  channels: rgb
  mean: [0.0, 0.0, 0.0]
  std: [255.0, 255.0, 255.0]
  fill: [114.0, 114.0, 114.0]
head:
  box_format: cxcywh
  normalized: false
labels: [red, green, blue]
mask_size: 64
defaults:
  score_threshold: 0.25
  iou_threshold: 0.45
  class_agnostic: false
  multi_label: false
limits:
  max_batch: 8
  max_detections: 300
  max_candidates: 32768
  max_pixels: 100000000
  max_bytes: 134217728
precision: fp16
sample: []
topology: ensemble
device: cpu
backend: onnxruntime
outputs: [batched-nms]
normalized_outputs: false
serving:
  gpus: [0]
  queue_delay_us: 0
  max_queue: 64
  queue_timeout_s: 30.0
  decoder_idle_s: 30.0
networks:
  backbone:
    inputs:
      pixels: [3, 64, 64]
    outputs:
      rows: [39, 64]
      prototypes: [32, 16, 16]
    batches: true
