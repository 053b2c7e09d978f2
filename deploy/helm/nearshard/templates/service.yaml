apiVersion: v1
kind: Service
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq .Values.profile "edge" }}
  # A client reaches the node on its own host, and no other.
  internalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "nearshard.nodeLabels" . | nindent 4 }}
  ports:
    - {name: data, port: 8470, targetPort: data}
    {{- if .Values.tlsSecret }}
    - {name: tls, port: 8443, targetPort: tls}
    {{- end }}
