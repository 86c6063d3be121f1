# docs/kubernetes.md explains these values. `image.repository`, `warehouse` and `etcd.endpoints` have no default.

image:
  # An image that you have built from the repository's Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # Pins the image, as in sha256:….
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The folder of the tables, such as s3://lake/warehouse.
warehouse: ""
# The folders that SQL may reach besides the warehouse.
allowPaths: []
# Where the output of tasks outlives their workers, such as s3://lake/shuffle.
shuffleStore: ""
# The thrift:// addresses of a Hive Metastore.
metastore: []

etcd:
  endpoints: []
  # A Secret with ca.crt, for an etcd at https://.
  tlsSecret: ""
  # Whether that Secret also has tls.crt and tls.key, which the coordinators show to etcd.
  clientCertificate: true
  user: ""
  # A Secret with the key `password`, for that user.
  passwordSecret: ""

# A Secret with the key `token`. Without one, the chart draws a token and keeps it over upgrades.
tokenSecret: ""
# Secrets whose keys become variables of every pod, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
envSecrets: []
# Further variables of every pod, such as AWS_REGION.
env: {}
# Further volumes of every pod, as for a warehouse on a shared file system.
volumes: []
volumeMounts: []
# The annotations of the pods' service account, as for a cloud role.
serviceAccountAnnotations: {}
podLabels: {}
# Set an id to null where the platform assigns it.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

coordinator:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { memory: 2Gi }
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

worker:
  replicas: 2
  slots: 4
  # How long a worker drains after SIGTERM. Its pod's grace period is five seconds longer, and should fit into the
  # notice that a spot node gets.
  drainSeconds: 25
  # A worker takes half of the memory limit as its budget.
  resources:
    requests: { cpu: 4, memory: 8Gi }
    limits: { memory: 8Gi }
  # The source of the volume for shuffle blocks and spills. The default is an emptyDir.
  scratch: {}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# Sets the number of workers by redeal_tasks_waiting and redeal_tasks_running, which must be external metrics.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 20
  # One worker is wanted for each so many waiting tasks.
  waitingTasksPerWorker: 8
  # Workers are removed only after they have not been wanted for this long.
  scaleDownSeconds: 300
  # The labels that tell this cluster's metrics from those of others.
  metricLabels: {}
