{{- if ne (len .Values.ports) (values .Values.ports | toStrings | uniq | len) }}
{{- fail "the ports must differ" }}
{{- end }}
{{- if and .Values.access.allowOrigins (not .Values.ports.web) }}
{{- fail "access.allowOrigins needs ports.web" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "boxcar.name" . }}
  labels: {{- include "boxcar.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- else }}
  {{- /* Dropping a count that Helm has set resets it to 1. So it stays until the autoscaler takes it over. */}}
  {{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "boxcar.name" .) }}
  {{- $isHelms := false }}
  {{- range dig "metadata" "managedFields" list $live }}
  {{- $isHelms = or $isHelms (and (eq .manager "helm") (hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas")) }}
  {{- end }}
  {{- if $isHelms }}
  replicas: {{ $live.spec.replicas }}
  {{- end }}
  {{- end }}
  # An old pod stops only once a new one is ready, so a rollout needs one pod's GPUs to spare.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Long enough for clients to reconnect, and find the new pod, before an old one goes.
  minReadySeconds: {{ int .Values.connectionAgeSeconds }}
  progressDeadlineSeconds: {{ add (mul 2 .Values.startupSeconds) .Values.connectionAgeSeconds }}
  selector:
    matchLabels: {{- include "boxcar.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "boxcar.labels" . | nindent 8 }}
      annotations:
        checksum/spec: {{ include "boxcar.spec" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      initContainers:
        - name: build
          {{- include "boxcar.container" . | nindent 10 }}
          command: [boxcar, build, /spec/boxcar.yaml, --out=/models]
          volumeMounts:
            - {name: spec, mountPath: /spec, readOnly: true}
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.model.volume }}
            - {name: model, mountPath: /model, readOnly: true}
            {{- end }}
      containers:
        - name: triton
          {{- include "boxcar.container" . | nindent 10 }}
          command:
            - boxcar
            - serve
            - /models
            - --host=0.0.0.0
            {{- range $name, $port := .Values.ports }}
            - --{{ $name }}-port={{ $port }}
            {{- end }}
            - --drain-seconds={{ int .Values.shutdown.drainSeconds }}
            {{- if .Values.access.apiKeySecret }}
            - --api-key-file=/secrets/key/api-key
            {{- end }}
            {{- if .Values.access.tlsSecret }}
            - --grpc-tls=/secrets/tls
            {{- end }}
            {{- range .Values.access.open }}
            - --open={{ . }}
            {{- end }}
            {{- range .Values.access.allowOrigins }}
            - {{ printf "--allow-origin=%s" . | quote }}
            {{- end }}
            - "--"
            - --grpc-max-connection-age={{ mul .Values.connectionAgeSeconds 1000 }}
            {{- range .Values.tritonFlags }}
            - {{ quote . }}
            {{- end }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Patient, as `boxcar serve` replaces a Triton with a dead model process by itself.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 18
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ int .Values.shutdown.delaySeconds | quote }}]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.access.apiKeySecret }}
            - {name: key, mountPath: /secrets/key, readOnly: true}
            {{- end }}
            {{- if .Values.access.tlsSecret }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: spec, configMap: {name: {{ include "boxcar.name" . }}}}
        - {name: models, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ .Values.shmSize }}}}
        - {{ merge (dict "name" "cache") (.Values.cache.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- with .Values.model.volume }}
        - {{ merge (dict "name" "model") . | toJson }}
        {{- end }}
        {{- with .Values.access.apiKeySecret }}
        - {name: key, secret: {secretName: {{ quote . }}, defaultMode: 288}}  # 0440
        {{- end }}
        {{- with .Values.access.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
