{{- if eq .Values.profile "cluster" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nearshard.name" . }}-peers
  labels: {{- include "nearshard.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Nodes must find each other before they are ready.
  publishNotReadyAddresses: true
  selector: {{- include "nearshard.nodeLabels" . | nindent 4 }}
  ports:
    - {name: data, port: 8470, targetPort: data}
    - {name: admin, port: 8471, targetPort: admin}
{{- end }}
