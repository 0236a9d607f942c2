# KServe's stock Triton runtime has no CuPy, GPU or /dev/shm, so Boxcar brings its own.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: boxcar
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: boxcar, version: "1", autoSelect: true}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: boxcar:0.2.0  # built from deploy/Dockerfile; name your registry here
      # /mnt/models is read-only. Plans that are missing or stale for this GPU are built into /cache.
      command:
        - boxcar
        - serve
        - /mnt/models
        - --host=0.0.0.0
        - --http-port=8080
        - --grpc-port=9000
        - --metrics-port=8002
        - --drain-seconds=30
      resources:
        requests: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
        limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
      startupProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        failureThreshold: 360
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 18
      lifecycle:
        preStop:
          exec: {command: [sleep, "15"]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: shm, mountPath: /dev/shm}
        - {name: tmp, mountPath: /tmp}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  volumes:
    - {name: cache, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 4Gi}}
    - {name: tmp, emptyDir: {}}
