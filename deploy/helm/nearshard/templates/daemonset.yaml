{{- if eq .Values.profile "edge" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
spec:
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    # A node locks its folder, so the old pod must go first.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.maxUnavailable }}}
  selector:
    matchLabels: {{- include "nearshard.nodeLabels" . | nindent 6 }}
  template: {{- include "nearshard.pod" . | nindent 4 }}
{{- end }}
