image:
  # Built from deploy/Dockerfile and pushed to your own registry.
  repository: boxcar
  # Empty: the chart's appVersion, with -cpu when gpu.count is 0.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

model:
  # hf://owner/repo/file.onnx, or an ONNX file under /model, where `volume` is mounted.
  source: facebook/detr-resnet-50
  name: detector
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # Further keys of boxcar.yaml, such as `precision: fp32`.
  spec:
    serving:
      # Model processes on each GPU. Each needs two cores, so raise it with `resources`.
      # Left to itself, a build would count the node's cores and not the pod's.
      instances: 2

# Holds downloads, engines and compiled kernels. Empty: each pod has its own, and builds once.
# Pods can share a ReadWriteMany claim, and then start without building.
cache:
  volume: {}

# Unused while autoscaling is enabled.
replicas: 2

gpu:
  # For each pod. 0 serves on the CPU.
  count: 1
  resource: nvidia.com/gpu

resources:
  requests: {cpu: "4", memory: 12Gi}
  limits: {memory: 16Gi}

# Frames reach the steps through /dev/shm. What is in use counts towards the memory limit.
shmSize: 4Gi

# `web` has the page and POST /detect. Set it to null to go without.
ports: {http: 8000, grpc: 8001, metrics: 8002, web: 8003}

access:
  # A Secret whose entry `api-key` every call but the health checks must then carry.
  apiKeySecret: ""
  # A kubernetes.io/tls Secret, for gRPC.
  tlsSecret: ""
  # Endpoints to leave open: model-control, shared-memory, trace, logging.
  open: []
  # Sites whose pages may call the web port, such as https://app.example.com.
  allowOrigins: []

# The longest that loading the model may take.
startupSeconds: 1800

shutdown:
  # A pod goes on serving for this long, while Services and DNS drop it.
  delaySeconds: 15
  # Then accepted requests get this long to finish.
  drainSeconds: 30

# gRPC clients reconnect this often, and so find new pods.
connectionAgeSeconds: 30

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  enabled: false
  interval: 15s
  # Those that your Prometheus selects on.
  labels: {}

# Needs Prometheus to scrape the pods, and prometheus-adapter with deploy/monitoring/prometheus-adapter.yml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean time that a request waits in the steps' queues, all steps together.
  targetQueueMilliseconds: 20

# For both containers, such as HF_TOKEN from a Secret.
env: []
tritonFlags: []
podAnnotations: {}
# k3s and some other clusters give a pod its GPU only with `nvidia` here.
runtimeClassName: ""
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity: {}
