format_version: 2
name: detector
source: yolo26n-seg.onnx
family: yolov8
input:
  height: 640
  width: 640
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
labels: [person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
  stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
  backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
  baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl,
  banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted
    plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
  toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush]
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
device: gpu
backend: tensorrt_plan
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
      pixels: [3, 640, 640]
    outputs:
      rows: [116, 8400]
      prototypes: [32, 160, 160]
    batches: true
