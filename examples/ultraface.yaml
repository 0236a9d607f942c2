# An SSD whose file holds neither its priors nor its pre-processing: UltraFace RFB-320, from
# https://github.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB (MIT), exported without
# post-processing. Put the ONNX file beside this one, and run:
#
#   boxcar build ultraface.yaml --out repository

source: ultraface-rfb-320-raw.onnx
family: ssd
labels: [background, face]

input:
  resize: stretch
  channels: rgb
  mean: [127, 127, 127]
  std: [128, 128, 128]

head:
  variances: [0.1, 0.2]
  clip_priors: true
  priors:  # a size is the side of a square in pixels, or [width, height]
    - {rows: 30, columns: 40, sizes: [10, 16, 24]}
    - {rows: 15, columns: 20, sizes: [32, 48]}
    - {rows: 8, columns: 10, sizes: [64, 96]}
    - {rows: 4, columns: 5, sizes: [128, 192, 256]}

defaults:
  score_threshold: 0.7
  iou_threshold: 0.3
