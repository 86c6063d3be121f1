apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "redeal.name" . }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccountAnnotations | nindent 4 }}
{{- if not .Values.tokenSecret }}
{{- $name := include "redeal.tokenSecret" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
  # `tokenSecret` may come to name this very Secret.
  annotations: { helm.sh/resource-policy: keep }
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $installed }}
{{- end }}
