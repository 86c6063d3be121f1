apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "redeal.name" . }}-worker
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "redeal.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        {{- include "redeal.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
      annotations: {{- toYaml .Values.worker.podAnnotations | nindent 8 }}
    spec:
      {{- include "redeal.pod" . | nindent 6 }}
      # The worker needs a moment after its drain to tell the leader that it leaves.
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 5 }}
      nodeSelector: {{- toYaml .Values.worker.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.worker.tolerations | nindent 8 }}
      containers:
        - name: worker
          {{- include "redeal.container" . | nindent 10 }}
          command: [redeal, worker]
          args:
            - --slots={{ .Values.worker.slots }}
            - --drain-timeout={{ .Values.worker.drainSeconds }}s
            - --scratch=/scratch
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: REDEAL_LISTEN, value: "$(POD_IP):7451" }
            {{- include "redeal.env" . | nindent 12 }}
          ports:
            - { name: shuffle, containerPort: 7451 }
          resources: {{- toYaml .Values.worker.resources | nindent 12 }}
          volumeMounts:
            - { name: scratch, mountPath: /scratch }
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: scratch
          {{- .Values.worker.scratch | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
