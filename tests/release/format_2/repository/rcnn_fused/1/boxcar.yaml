format_version: 2
name: rcnn
source: ''
family: rcnn
input:
  height: 256
  width: 256
  resize: torchvision
  min_size: 160
  max_size: 256
  channels: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
  fill: [123.675, 116.28, 103.53]
head: {}
rcnn:
  levels:
  - height: 64
    width: 64
    stride_yx: [4, 4]
    anchors_xyxy: [[-8.0, -4.0, 8.0, 4.0], [-6.0, -6.0, 6.0, 6.0], [-4.0, -8.0, 4.0, 8.0]]
  - height: 32
    width: 32
    stride_yx: [8, 8]
    anchors_xyxy: [[-17.0, -8.0, 17.0, 8.0], [-12.0, -12.0, 12.0, 12.0], [-8.0, -17.0, 8.0, 17.0]]
  - height: 16
    width: 16
    stride_yx: [16, 16]
    anchors_xyxy: [[-34.0, -17.0, 34.0, 17.0], [-24.0, -24.0, 24.0, 24.0], [-17.0, -34.0, 17.0, 34.0]]
  - height: 8
    width: 8
    stride_yx: [32, 32]
    anchors_xyxy: [[-68.0, -34.0, 68.0, 34.0], [-48.0, -48.0, 48.0, 48.0], [-34.0, -68.0, 34.0, 68.0]]
  - height: 4
    width: 4
    stride_yx: [64, 64]
    anchors_xyxy: [[-113.0, -57.0, 113.0, 57.0], [-80.0, -80.0, 80.0, 80.0], [-57.0, -113.0, 57.0, 113.0]]
  candidates_per_level: 150
  proposals: 200
  proposal_score_threshold: 0.0
  proposal_iou_threshold: 0.7
  box_weights: [10.0, 10.0, 5.0, 5.0]
  feature_scales: [0.25, 0.125, 0.0625, 0.03125]
  sampling_ratio: 2
  canonical_size: 36.0
  canonical_level: 4
labels: [class 0, class 1, class 2, class 3, class 4, class 5]
mask_size: 28
defaults:
  score_threshold: 0.5
  iou_threshold: 0.3
  class_agnostic: false
  multi_label: true
limits:
  max_batch: 1
  max_detections: 40
  max_candidates: 32768
  max_pixels: 100000000
  max_bytes: 134217728
precision: fp16
sample: []
topology: fused
device: cpu
backend: onnxruntime
outputs: []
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
      images: [3, 256, 256]
    outputs:
      features_0: [64, 64, 16]
      features_1: [32, 32, 16]
      features_2: [16, 16, 16]
      features_3: [8, 8, 16]
      objectness: [16368]
      deltas: [16368, 4]
    batches: true
  box_head:
    inputs:
      box_features: [200, 7, 7, 16]
    outputs:
      class_logits: [200, 6]
      box_deltas: [200, 24]
    batches: true
  mask_head:
    inputs:
      mask_features: [40, 14, 14, 16]
    outputs:
      mask_logits: [40, 6, 28, 28]
    batches: true
