{{- if not .Values.existingSecret }}
{{- $earlier := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "nearshard.name" .)) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
data:
  {{- range $key := list "admin-token" "metrics-token" "cluster-secret" }}
  {{ $key }}: {{ get $earlier $key | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
