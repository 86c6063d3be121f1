{{- $name := printf "%s-worker" (include "redeal.name" .) }}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace $name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- else if $installed }}
  # Without this, the upgrade that turns autoscaling on would leave one worker.
  replicas: {{ $installed.spec.replicas }}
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
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{- toYaml .Values.worker.podAnnotations | nindent 8 }}
    spec:
      {{- include "redeal.pod" . | nindent 6 }}
      # The worker needs a moment after its drain to tell the leader that it leaves.
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 5 }}
      {{- include "redeal.placement" .Values.worker | nindent 6 }}
      affinity: {{- toYaml .Values.worker.affinity | nindent 8 }}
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
