{{- if .Values.autoscaling.enabled }}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- $name := printf "%s-worker" (include "redeal.name" .) }}
{{- /* The larger demand wins. Without the running tasks, busy workers would go as soon as no task waits. */}}
{{- $tasksPerWorker := dict "redeal_tasks_waiting" .Values.autoscaling.waitingTasksPerWorker "redeal_tasks_running" .Values.worker.slots }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- range $metric, $tasks := $tasksPerWorker }}
    - type: External
      external:
        metric:
          name: {{ $metric }}
          {{- with $.Values.autoscaling.metricLabels }}
          selector:
            matchLabels: {{- toYaml . | nindent 14 }}
          {{- end }}
        target: { type: AverageValue, averageValue: {{ $tasks | quote }} }
    {{- end }}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: {{ .Values.autoscaling.scaleDownSeconds }}
{{- end }}
