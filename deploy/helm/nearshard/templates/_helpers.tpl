{{/* Short enough for the suffixes, and for a StatefulSet's revision label. */}}
{{- define "nearshard.name" -}}
{{- $name := ternary .Release.Name (printf "%s-nearshard" .Release.Name) (contains "nearshard" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* A node looks names up with no search list, so this one is whole. */}}
{{- define "nearshard.peersHost" -}}
{{ include "nearshard.name" . }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "nearshard.secretName" -}}
{{ .Values.existingSecret | default (include "nearshard.name" .) }}
{{- end -}}

{{- define "nearshard.labels" -}}
app.kubernetes.io/name: nearshard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The component keeps the hook's pod out of the Services and the disruption budget. */}}
{{- define "nearshard.nodeLabels" -}}
app.kubernetes.io/name: nearshard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: node
{{- end -}}

{{- define "nearshard.mebibytes" -}}
{{- $factors := dict "Mi" 1 "Gi" 1024 "Ti" 1048576 -}}
{{- mul (regexFind "^[0-9]+" . | atoi) (get $factors (trunc -2 .)) -}}
{{- end -}}

{{/* Users' words as list items. Kubernetes would expand a bare $(NAME) in them. */}}
{{- define "nearshard.arguments" -}}
{{- range . }}
- {{ ternary (int64 . | toString) (toString .) (kindIs "float64" .) | replace "$" "$$" | toJson }}
{{- end }}
{{- end -}}

{{- define "nearshard.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{- define "nearshard.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* What the nodes' pods and the hook's have in common. */}}
{{- define "nearshard.podBasics" -}}
serviceAccountName: {{ include "nearshard.name" . | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would walk the whole cache.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}
