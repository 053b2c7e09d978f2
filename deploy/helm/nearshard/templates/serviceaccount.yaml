apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
