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

# The build's record of where each value came from. A rebuild keeps what was given, and infers the
# rest again. A value that you change above becomes your setting; there is no need to edit this.
record:
  given: {source: '75b5bc', backend: 'a63221'}
  inferred: {name: 'effd77', family: '11c0e4', input.height: '14a6ae', input.width: '14a6ae',
    input.resize: 'a6baed', input.min_size: '7aab2b', input.max_size: '6fc977',
    input.channels: 'a73d73', input.mean: '717ef0', input.std: '31a19f', input.fill: 'd27dd1',
    head.box_format: 'f383bb', head.normalized: '076de6', labels: '870d9b', mask_size: 'bbfe62',
    defaults.score_threshold: 'e40e37', defaults.iou_threshold: 'b350ba',
    defaults.class_agnostic: '076de6', defaults.multi_label: '076de6', limits.max_batch: 'ade1a1',
    limits.max_detections: 'b9a9f1', limits.max_candidates: '268f2c', limits.max_pixels: '490cf7',
    limits.max_bytes: 'fde226', precision: '18d953', sample: '4f53cd', topology: '06fed2',
    device: '24ca68', outputs: '4f53cd', normalized_outputs: '076de6', serving.gpus: 'a37bbb',
    serving.queue_delay_us: '98089e', serving.max_queue: 'bbfe62',
    serving.queue_timeout_s: 'f20e45', serving.decoder_idle_s: 'f20e45'}
