{{/* Values that fit the schema, and would still give pods that cannot work. */}}
{{- define "nearshard.checks" -}}
{{- $v := .Values -}}
{{- $isEdge := eq $v.profile "edge" -}}

{{- if not $v.origins -}}
{{- fail "name an origin, as with --set origins.models=https://store.example/models" -}}
{{- end -}}

{{- $owners := dict "origin" "origins" "ram" "ram" "workers" "workers" "disk" "disks" "etcd" "etcd.endpoints" "etcd_prefix" "etcd.prefix" "shutdown_timeout" "shutdown.timeoutSeconds" "tls_listen" "tlsSecret" "tls_cert" "tlsSecret" "tls_key" "tlsSecret" "admin_token_file" "existingSecret" "metrics_token_file" "existingSecret" "cluster_secret_file" "existingSecret" -}}
{{- range $key, $_ := $v.settings -}}
{{- with get $owners $key | default (get $owners (trimSuffix "s" $key)) -}}
{{- fail (printf "settings.%s is set by the chart; use the value %s" $key .) -}}
{{- end -}}
{{- if has (trimSuffix "s" $key) (list "listen" "admin_listen" "node_id" "advertise" "discover" "peer") -}}
{{- fail (printf "settings.%s is set by the chart" $key) -}}
{{- end -}}
{{- end -}}

{{- if and $v.release.name (contains "releases/" (toJson (get $v.settings "ready_after"))) -}}
{{- fail "settings.ready_after cannot name a release: the hook that makes one waits for ready pods" -}}
{{- end -}}

{{- if lt (include "nearshard.mebibytes" $v.memoryHeadroom | atoi) 256 -}}
{{- fail "memoryHeadroom must be 256Mi or more: a node needs 128Mi beyond its ram before it has a client" -}}
{{- end -}}
{{- if or (dig "limits" "memory" "" ($v.resources | default dict)) (dig "requests" "memory" "" ($v.resources | default dict)) -}}
{{- fail "a pod's memory is ram plus memoryHeadroom; set those in place of resources" -}}
{{- end -}}

{{- $names := list -}}
{{- range $v.disks -}}
{{- if has .name $names -}}
{{- fail (printf "two disks are named %s" .name) -}}
{{- end -}}
{{- $names = append $names .name -}}
{{- if ne $isEdge (hasKey . "hostPath") -}}
{{- fail (printf "disk %s: every disk of the edge profile needs a hostPath, and those of a cluster have none" .name) -}}
{{- end -}}
{{- end -}}

{{- if and $isEdge (or $v.release.name $v.etcd.endpoints) -}}
{{- fail "release and etcd are for the cluster profile; each edge is a node alone" -}}
{{- end -}}
{{- if and (not $v.release.name) (or $v.release.targets $v.release.alias) -}}
{{- fail "release.targets and release.alias need a release.name" -}}
{{- end -}}
{{- if and $v.release.name (not $v.release.targets) (not $v.release.warmArgs) -}}
{{- fail "release.name needs release.targets, such as models/llama/" -}}
{{- end -}}
{{- if and $v.release.alias (not $v.etcd.endpoints) -}}
{{- fail "release.alias needs etcd.endpoints: a cluster keeps its aliases in etcd" -}}
{{- end -}}
{{- end -}}
