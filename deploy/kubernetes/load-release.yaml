# A model server whose init container loads a release through the edge node on its own host.
# To roll out another, change RELEASE; `kubectl rollout undo` goes back. Name a release and not an
# alias, so that all pods get the same files whenever they start.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
    spec:
      # Only hosts with an edge node can reach one.
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: load
          image: nearshard:0.1.0
          # Without edge nodes: s3://releases/$(RELEASE)/ from http://nearshard:8470.
          args:
            - load
            - s3://regional/$(RELEASE)/
            - --s3-endpoint=http://nearshard-edge:8470
            - --s3-addressing=path
            - --s3-anonymous
            - --output=/model
          env:
            - {name: RELEASE, value: v1}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: model, mountPath: /model}
      containers:
        # Put your own server here.
        - name: server
          image: model-server:1
          args: [--model, /model]
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
      volumes:
        # It outlasts a restart of the init container, whose load then resumes.
        - name: model
          emptyDir: {}
