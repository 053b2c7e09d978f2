# A node on each GPU host, which keeps what it reads from the regional cluster on the host's NVMe:
#   helm install nearshard-edge deploy/helm/nearshard -f deploy/helm/nearshard/values-edge.yaml
# It expects that cluster in the same namespace, installed as `nearshard`.
profile: edge

origins:
  # The cluster's releases. As a bucket they can be listed, so that a load takes every file.
  regional:
    url: s3://releases
    endpoint: http://nearshard:8470
    s3_addressing: path
    s3_anonymous: true
  models: http://nearshard:8470/models

ram: 2Gi
disks:
  - name: nvme
    hostPath: /mnt/nvme
    size: 1Ti

maxUnavailable: 10%

nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
