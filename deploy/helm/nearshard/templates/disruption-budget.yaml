{{- if eq .Values.profile "cluster" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nearshard.nodeLabels" . | nindent 6 }}
{{- end }}
