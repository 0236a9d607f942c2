apiVersion: v1
kind: Service
metadata:
  name: {{ include "boxcar.name" . }}
  labels: {{- include "boxcar.labels" . | nindent 4 }}
spec:
  selector: {{- include "boxcar.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ports.http }}, targetPort: http}
    - {name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc}
    {{- with .Values.ports.web }}
    - {name: web, port: {{ . }}, targetPort: web}
    {{- end }}
---
# A cluster IP would pin a gRPC connection to one pod. This name resolves to every ready pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "boxcar.name" . }}-headless
  labels: {{- include "boxcar.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "boxcar.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc}
    - {name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics}
