# Applied through kustomization.yaml. The passwords come from a Secret named dotbus, which you create.
apiVersion: v1
kind: Service
metadata:
  name: dotbus
  labels: { app.kubernetes.io/name: dotbus }
spec:
  selector: { app.kubernetes.io/name: dotbus }
  ports:
    - { name: client, port: 4222, targetPort: client }
---
apiVersion: v1
kind: Service
metadata:
  name: dotbus-nodes
  labels: { app.kubernetes.io/name: dotbus }
spec:
  clusterIP: None
  publishNotReadyAddresses: true # nodes must find each other in order to become ready
  selector: { app.kubernetes.io/name: dotbus }
  ports:
    - { name: cluster, port: 6222, targetPort: cluster }
    - { name: http, port: 8222, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dotbus
  labels: { app.kubernetes.io/name: dotbus }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: dotbus }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dotbus
  labels: { app.kubernetes.io/name: dotbus }
spec:
  serviceName: dotbus-nodes
  replicas: 3
  podManagementPolicy: Parallel # no node is ready until the cluster has formed
  selector:
    matchLabels: { app.kubernetes.io/name: dotbus }
  template:
    metadata:
      labels: { app.kubernetes.io/name: dotbus }
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          # Two nodes on one machine would lose the quorum together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: dotbus }
      containers:
        - name: dotbus
          image: dotbus
          envFrom:
            - secretRef: { name: dotbus }
          env:
            - name: DOTBUS_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: DOTBUS_HOST
              value: $(DOTBUS_NAME).dotbus-nodes
            - name: DOTBUS_ROUTES
              value: '["nats://dotbus-0.dotbus-nodes:6222", "nats://dotbus-1.dotbus-nodes:6222", "nats://dotbus-2.dotbus-nodes:6222"]'
            # For the command line inside a pod.
            - name: NATS_USER
              value: app
            - name: NATS_PASSWORD
              value: $(DOTBUS_APP_PASSWORD)
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: http, containerPort: 8222 }
          # A rolling restart goes on only when this node's replicas have caught up, for which it has an hour.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1800
          # From then on, one stream's trouble neither restarts the node nor takes its other clients away.
          readinessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            preStop:
              # Lame duck mode, which the SIGTERM that follows leaves to finish.
              exec:
                command: [dotbus, serve, --signal, ldm=1]
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/dotbus, readOnly: true }
      volumes:
        - name: config
          configMap: { name: dotbus }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
