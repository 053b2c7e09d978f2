{{- include "nearshard.checks" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
data:
  nearshard.yaml: |
    {{- include "nearshard.settings" . | nindent 4 }}
