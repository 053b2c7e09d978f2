{{- if eq .Values.profile "cluster" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "nearshard.name" . | quote }}
  labels: {{- include "nearshard.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "nearshard.name" . }}-peers
  replicas: {{ .Values.replicaCount }}
  # No pod waits for another to start. An upgrade still replaces one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "nearshard.nodeLabels" . | nindent 6 }}
  template: {{- include "nearshard.pod" . | nindent 4 }}
  volumeClaimTemplates:
    {{- range .Values.disks }}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: disk-{{ .name }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- if hasKey . "storageClass" }}
        storageClassName: {{ quote .storageClass }}
        {{- end }}
        resources:
          requests: {storage: {{ .size }}}
    {{- end }}
{{- end }}
