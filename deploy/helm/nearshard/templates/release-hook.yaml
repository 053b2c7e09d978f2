{{- define "nearshard.hookStep" -}}
{{- $top := .top -}}
- name: {{ .name }}
  {{- include "nearshard.image" $top | nindent 2 }}
  args: {{- include "nearshard.arguments" .args | trim | nindent 4 }}
  env:
    # One pod, so that every step asks the same node.
    - name: NEARSHARD_ADMIN
      value: http://{{ include "nearshard.name" $top }}-0.{{ include "nearshard.peersHost" $top }}:8471
    - name: NEARSHARD_ADMIN_TOKEN
      valueFrom:
        secretKeyRef: {name: {{ include "nearshard.secretName" $top | quote }}, key: admin-token}
    {{- with $top.Values.release.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  terminationMessagePolicy: FallbackToLogsOnError
  {{- include "nearshard.containerSecurity" $top | nindent 2 }}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
{{- end -}}

{{- $release := .Values.release }}
{{- if $release.name }}
{{- $gate := concat (list "gate" $release.name) $release.gateArgs }}
{{- if eq (int .Values.replicaCount) 1 }}
{{- $gate = append $gate "--allow-single-copy" }}
{{- end }}
{{- $steps := list
  (dict "name" "wait" "args" (list "ring" "--wait-for" .Values.replicaCount "--timeout" $release.waitTimeout))
  (dict "name" "warm" "args" (concat (list "warm" "--release" $release.name) $release.warmArgs $release.targets))
  (dict "name" "gate" "args" $gate) }}
{{- if $release.alias }}
{{- $steps = append $steps (dict "name" "alias" "args" (list "alias" $release.alias $release.name)) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "nearshard.name" . }}-release
  labels: {{- include "nearshard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    # It stays until the next one, for its logs.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: {{ $release.retries }}
  ttlSecondsAfterFinished: 604800
  template:
    metadata:
      labels:
        {{- include "nearshard.labels" . | nindent 8 }}
        app.kubernetes.io/component: release
    spec:
      {{- include "nearshard.podBasics" . | nindent 6 }}
      restartPolicy: Never
      # The work is done on the nodes, so a step has nothing to finish.
      terminationGracePeriodSeconds: 1
      # Init containers run in order, and the first that fails ends the pod.
      initContainers:
        {{- range initial $steps }}
        {{- include "nearshard.hookStep" (set . "top" $) | nindent 8 }}
        {{- end }}
      containers:
        {{- include "nearshard.hookStep" (set (last $steps) "top" $) | nindent 8 }}
{{- end }}
