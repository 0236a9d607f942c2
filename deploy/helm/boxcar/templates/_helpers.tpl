{{/* Short enough for "-headless" to follow it in a DNS label. */}}
{{- define "boxcar.name" -}}
{{- $name := ternary .Release.Name (printf "%s-boxcar" .Release.Name) (contains "boxcar" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "boxcar.selector" -}}
app.kubernetes.io/name: boxcar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "boxcar.labels" -}}
{{ include "boxcar.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* boxcar.yaml, as JSON: toYaml would write large integers as floats. */}}
{{- define "boxcar.spec" -}}
{{- $gpus := int .Values.gpu.count -}}
{{- $spec := dict "source" .Values.model.source "name" .Values.model.name "device" "cpu" -}}
{{- if $gpus -}}
{{- $spec = mergeOverwrite $spec (dict "device" "gpu" "serving" (dict "gpus" (until $gpus))) -}}
{{- end -}}
{{- mergeOverwrite $spec .Values.model.spec | toPrettyJson -}}
{{- end }}

{{/* What the building and the serving container share: above all the GPU, as a plan is tied to it. */}}
{{- define "boxcar.container" -}}
{{- $gpus := int .Values.gpu.count -}}
{{- $tag := .Values.image.tag | default (printf "%s%s" .Chart.AppVersion (ternary "" "-cpu" (gt $gpus 0))) -}}
{{- $resources := deepCopy .Values.resources -}}
{{- $env := .Values.env -}}
{{- if $gpus -}}
{{- /* `video` mounts the driver's decoder library. An entry of the user's replaces this one. */ -}}
{{- if not (contains "\"NVIDIA_DRIVER_CAPABILITIES\"" (toJson $env)) -}}
{{- $env = prepend $env (dict "name" "NVIDIA_DRIVER_CAPABILITIES" "value" "compute,utility,video") -}}
{{- end -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .Values.gpu.resource $gpus)) -}}
{{- end -}}
image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env: {{ toJson $env }}
resources: {{ toJson $resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
