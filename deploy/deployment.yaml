apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  # No `replicas`: each apply would undo the autoscaler's choice.
  selector:
    matchLabels: &labels {app.kubernetes.io/name: gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  minReadySeconds: 5
  template:
    metadata:
      labels: *labels
    spec:
      # Above `limits.drain_delay` + `limits.drain` + 3 s. The delay does the job of a preStop hook.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: gateway
          image: resilient-gateway
          command: [gateway]
          args: [run, /config/gateway.yaml, --watch]
          env:
            - {name: TMPDIR, value: /tmp}
          ports:
            - {name: http, containerPort: 9999}
            - {name: admin, containerPort: 9990}
          startupProbe:
            httpGet: {path: /health/live, port: admin}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health/ready, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          # One worker uses one core at most, so a CPU limit could only throttle it.
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Not at /etc/gateway, where the image has a volume. No `subPath`, which the kubelet never updates.
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: gateway}
        - name: secrets
          secret: {secretName: gateway, defaultMode: 288} # 0440
        - name: tmp # for uploads, and for what workers share
          emptyDir: {}
