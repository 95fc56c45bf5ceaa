# Serves the newest version under orders/ of the volume claim saved-models, into which `export` publishes.
# Build the Dockerfile, push it, and put its name under `image`. Then: kubectl apply -f serving/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tfrec-debias
spec:
  replicas: 2
  selector:
    matchLabels: {app: tfrec-debias}
  template:
    metadata:
      labels: {app: tfrec-debias}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      automountServiceAccountToken: false
      shareProcessNamespace: true # as process 1, the server would ignore SIGTERM
      containers:
        - name: server
          image: tfrec-debias-serving:0.1.0
          args:
            - --model_name=$(MODEL_NAME)
            - --model_base_path=/models/$(MODEL_NAME)
            # The Service picks a replica for each connection, and a gRPC client would keep its first for ever.
            - --grpc_channel_arguments=grpc.max_connection_age_ms=30000
          env:
            - {name: MODEL_NAME, value: orders}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          readinessProbe:
            exec: {command: [bash, /usr/local/bin/ready.sh]}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop: {exec: {command: [sleep, "10"]}} # until the Service has stopped sending requests
          resources:
            requests: {cpu: "2", memory: 2Gi} # two versions are in memory while one replaces the other
          securityContext: {runAsNonRoot: true, runAsUser: 65534, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: saved-models, readOnly: true}
---
# It is reachable only inside the cluster, since TF Serving has no authentication.
apiVersion: v1
kind: Service
metadata:
  name: tfrec-debias
spec:
  selector: {app: tfrec-debias}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: http, port: 8501, targetPort: http}
