# Two replicas, with models in an S3 bucket and training on Dask. Set the image and the bucket, then:
#   kubectl create secret generic gpserve --from-literal=GPSERVE_API_KEY=… \
#     --from-literal=AWS_ACCESS_KEY_ID=… --from-literal=AWS_SECRET_ACCESS_KEY=…
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpserve
spec:
  replicas: 2
  selector:
    matchLabels: {app: gpserve, role: api}
  template:
    metadata:
      labels: {app: gpserve, role: api}
    spec:
      # Kubernetes would set GPSERVE_PORT to the address of the Service below.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before SIGTERM, and GPSERVE_DRAIN_SECONDS after it.
      terminationGracePeriodSeconds: 40
      containers:
        - name: gpserve
          image: gpserve:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: GPSERVE_STORE, value: "s3://my-bucket/gpserve"}
            - {name: AWS_REGION, value: us-east-1}
            - {name: GPSERVE_SCHEDULER, value: "tcp://gpserve-scheduler:8786"}
          envFrom:
            - secretRef: {name: gpserve}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Gives the load balancer time to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: gpserve
spec:
  selector: {app: gpserve, role: api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gpserve, role: api}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpserve-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: gpserve, role: scheduler}
  template:
    metadata:
      labels: {app: gpserve, role: scheduler}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: gpserve:0.1.0
          command: [dask, scheduler, --no-dashboard]
          ports:
            - {name: dask, containerPort: 8786}
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: gpserve-scheduler
spec:
  selector: {app: gpserve, role: scheduler}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpserve-trainer
spec:
  replicas: 2
  selector:
    matchLabels: {app: gpserve, role: trainer}
  template:
    metadata:
      labels: {app: gpserve, role: trainer}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: trainer
          image: gpserve:0.1.0
          command: [dask, worker, "tcp://gpserve-scheduler:8786", --nthreads, "1", --no-dashboard]
          # Dask limits BLAS to one thread unless these are set.
          env:
            - name: OMP_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: OPENBLAS_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "2", memory: 8Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
# Dask executes any code that it receives, so only gpserve's own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpserve-dask
spec:
  podSelector:
    matchLabels: {app: gpserve}
    matchExpressions:
      - {key: role, operator: In, values: [scheduler, trainer]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: gpserve}
