{{/* A node's pod, in the StatefulSet or the DaemonSet. */}}
{{- define "nearshard.pod" -}}
{{- $v := .Values -}}
{{- $isEdge := eq $v.profile "edge" -}}
{{- $memory := printf "%dMi" (add (include "nearshard.mebibytes" $v.ram) (include "nearshard.mebibytes" $v.memoryHeadroom)) -}}
{{- $resources := dict "requests" (dict "cpu" (toString $v.workers) "memory" $memory) "limits" (dict "memory" $memory) -}}
metadata:
  labels: {{- merge (include "nearshard.nodeLabels" . | fromYaml) ($v.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    # New settings restart the pods. A new release to warm does not.
    checksum/settings: {{ include "nearshard.settings" . | sha256sum | quote }}
    kubectl.kubernetes.io/default-container: nearshard
    {{- with $v.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- include "nearshard.podBasics" . | nindent 2 }}
  # The margin is for saving the hot rows and closing the disks.
  terminationGracePeriodSeconds: {{ add $v.shutdown.delaySeconds $v.shutdown.timeoutSeconds 15 }}
  {{- if $v.affinity }}
  affinity: {{- toYaml $v.affinity | nindent 4 }}
  {{- else if not $isEdge }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- include "nearshard.nodeLabels" . | nindent 16 }}
  {{- end }}
  {{- with $v.topologySpreadConstraints }}
  topologySpreadConstraints: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if $isEdge }}
  initContainers:
    # Kubernetes makes a host's folders for root, and fsGroup does not apply to them.
    - name: own-disks
      {{- include "nearshard.image" . | nindent 6 }}
      command:
        - chown
        - "10001:10001"
        {{- range $v.disks }}
        - /var/cache/nearshard/{{ .name }}
        {{- end }}
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN]}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 32Mi}
      volumeMounts: {{- include "nearshard.diskMounts" . | trim | nindent 8 }}
  {{- end }}
  containers:
    - name: nearshard
      {{- include "nearshard.image" . | nindent 6 }}
      args:
        - serve
        - --ram={{ $v.ram }}
        {{- if $v.etcd.endpoints }}
        # By address, since a pod's name resolves to its former one for a while after a restart.
        - --advertise=http://{{ ternary "[$(POD_IP)]" "$(POD_IP)" ($v.ipv6 | default false) }}:8470
        {{- end }}
      # As variables, these also serve the commands of `kubectl exec`.
      env:
        - name: NEARSHARD_CONFIG
          value: /etc/nearshard/settings/nearshard.yaml
        - name: NEARSHARD_ADMIN_TOKEN_FILE
          value: /etc/nearshard/secrets/admin-token
        - name: NEARSHARD_NODE_ID
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- with $v.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $v.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        - {name: data, containerPort: 8470}
        - {name: admin, containerPort: 8471}
        {{- if $v.tlsSecret }}
        - {name: tls, containerPort: 8443}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: admin}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /healthz, port: admin}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: admin}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 3
      lifecycle:
        preStop:
          exec:
            command: [sleep, {{ quote $v.shutdown.delaySeconds }}]
      {{- include "nearshard.containerSecurity" . | nindent 6 }}
      resources: {{- mergeOverwrite $resources ($v.resources | default dict) | toYaml | nindent 8 }}
      # Secrets are mounted whole, since Kubernetes does not update a subPath.
      volumeMounts:
        - {name: settings, mountPath: /etc/nearshard/settings, readOnly: true}
        - {name: secrets, mountPath: /etc/nearshard/secrets, readOnly: true}
        {{- if $v.tlsSecret }}
        - {name: tls, mountPath: /etc/nearshard/tls, readOnly: true}
        {{- end }}
        {{- range $i, $name := $v.secretMounts }}
        - {name: secret-{{ $i }}, mountPath: /etc/secrets/{{ $name }}, readOnly: true}
        {{- end }}
        {{- include "nearshard.diskMounts" . | trim | nindent 8 }}
  volumes:
    - name: settings
      configMap: {name: {{ include "nearshard.name" . | quote }}}
    - name: secrets
      secret: {secretName: {{ include "nearshard.secretName" . | quote }}, defaultMode: 0440}
    {{- with $v.tlsSecret }}
    - name: tls
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
    {{- range $i, $name := $v.secretMounts }}
    - name: secret-{{ $i }}
      secret: {secretName: {{ quote $name }}, defaultMode: 0440}
    {{- end }}
    {{- if $isEdge }}
    {{- range $v.disks }}
    # It must exist, so that a host without that device does not fill its system disk.
    - name: disk-{{ .name }}
      hostPath: {path: {{ quote .hostPath }}, type: Directory}
    {{- end }}
    {{- end }}
{{- end -}}

{{- define "nearshard.diskMounts" -}}
{{- range .Values.disks }}
- name: disk-{{ .name }}
  mountPath: /var/cache/nearshard/{{ .name }}
  {{- if .hostPath }}
  subPath: {{ $.Release.Namespace }}.{{ include "nearshard.name" $ }}.{{ .name }}
  {{- end }}
{{- end }}
{{- end -}}
