apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "boxcar.name" . }}
  labels: {{- include "boxcar.labels" . | nindent 4 }}
data:
  boxcar.yaml: | {{- include "boxcar.spec" . | nindent 4 }}
