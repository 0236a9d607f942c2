apiVersion: v2
name: boxcar
description: An object detector on NVIDIA Triton, built on the GPU that serves it.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
