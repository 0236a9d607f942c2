# As a user of format version 2 would type it.
format_version: 2
name: typed
source: toy-seg.onnx
sample: [photos]
labels: [cherry, lime, plum]
input: {channels: bgr, mean: [0, 0, 0], std: [255, 255, 255]}
defaults:
  score_threshold: 0.5
  class_thresholds: {cherry: 0.2}
limits: {max_batch: 2, engine_batch: 4, max_request_pixels: 1000000, max_request_bytes: 1000000}
device: cpu
serving: {slots: 1}
