{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- merge (include "nearshard.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nearshard.nodeLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials: {name: {{ include "nearshard.secretName" . | quote }}, key: metrics-token}
      relabelings:
        # A pod's address changes when it restarts, and its name does not.
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
{{- end }}
