apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: detector
  annotations:
    serving.kserve.io/deploymentMode: RawDeployment  # newer releases also call it Standard
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4  # KServe adds pods by CPU use
    terminationGracePeriodSeconds: 55
    model:
      modelFormat: {name: boxcar}
      runtime: boxcar
      protocolVersion: v2
      # What `boxcar build MODEL --backend tensorrt_plan --out DIR` wrote, on any machine.
      storageUri: pvc://models/repository
      # A service has one protocol. For gRPC, make this {name: h2c, containerPort: 9000, protocol: TCP}.
      ports:
        - {name: http1, containerPort: 8080, protocol: TCP}
