{{/* The settings file that all pods share. */}}
{{- define "nearshard.settings" -}}
{{- $v := .Values -}}
{{- $any := ternary "[::]" "0.0.0.0" ($v.ipv6 | default false) -}}
origins: {{- toYaml $v.origins | nindent 2 }}
listen: "{{ $any }}:8470"
admin_listen: "{{ $any }}:8471"
metrics_token_file: /etc/nearshard/secrets/metrics-token
{{- if $v.tlsSecret }}
tls_listen: "{{ $any }}:8443"
tls_cert: /etc/nearshard/tls/tls.crt
tls_key: /etc/nearshard/tls/tls.key
{{- end }}
workers: {{ $v.workers }}
shutdown_timeout: {{ $v.shutdown.timeoutSeconds }}s
disks:
{{- range $v.disks }}
  - path: /var/cache/nearshard/{{ .name }}
    size: {{ div (mul (include "nearshard.mebibytes" .size) $v.diskPercent) 100 }}MiB
    {{- with .class }}
    class: {{ . }}
    {{- end }}
    {{- with .dailyWrites }}
    daily_writes: {{ quote . }}
    {{- end }}
{{- end }}
{{- if eq $v.profile "cluster" }}
cluster_secret_file: /etc/nearshard/secrets/cluster-secret
{{- if $v.etcd.endpoints }}
etcd: {{ toJson $v.etcd.endpoints }}
etcd_prefix: {{ $v.etcd.prefix | default (printf "/nearshard/%s/%s" .Release.Namespace (include "nearshard.name" .)) | toJson }}
{{- else }}
discover: dns://{{ include "nearshard.peersHost" . }}:8470
{{- end }}
{{- end }}
{{- with $v.settings }}
{{ toYaml . }}
{{- end }}
{{- end -}}
