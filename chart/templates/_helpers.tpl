{{/* A StatefulSet's name may have 52 characters, of which "-coordinator" takes 12. */}}
{{- define "redeal.name" -}}
{{- $name := ternary .Release.Name (printf "%s-redeal" .Release.Name) (contains "redeal" .Release.Name) }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $name) }}
{{- fail "the release's name must start with a letter and have no dot, since a Service is named after it" }}
{{- end }}
{{- if gt (len $name) 40 }}
{{- $name = printf "%s-%s" (trunc 31 $name) (sha256sum $name | trunc 8) }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "redeal.labels" -}}
app.kubernetes.io/name: redeal
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "redeal.tokenSecret" -}}
{{- .Values.tokenSecret | default (printf "%s-token" (include "redeal.name" .)) -}}
{{- end }}

{{/* A coordinator's host name is its pod's name followed by this. */}}
{{- define "redeal.coordinatorDomain" -}}
{{ include "redeal.name" . }}-coordinator.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "redeal.coordinatorUrls" -}}
{{- $urls := list }}
{{- range until (int .Values.coordinator.replicas) }}
{{- $pod := printf "%s-coordinator-%d" (include "redeal.name" $) . }}
{{- $urls = append $urls (printf "http://%s.%s:7450" $pod (include "redeal.coordinatorDomain" $)) }}
{{- end }}
{{- join "," $urls }}
{{- end }}

{{/* What the pods of coordinators and workers have in common. */}}
{{- define "redeal.pod" -}}
serviceAccountName: {{ include "redeal.name" . }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Where the pods of one role may run. It takes that role's values. */}}
{{- define "redeal.placement" -}}
nodeSelector: {{- toYaml .nodeSelector | nindent 2 }}
tolerations: {{- toYaml .tolerations | nindent 2 }}
{{- with .priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{/* What their containers have in common. `redeal ping` finds its server by REDEAL_LISTEN. */}}
{{- define "redeal.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
livenessProbe:
  exec: { command: [redeal, ping] }
  periodSeconds: 15
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  exec: { command: [redeal, ping, --ready] }
  periodSeconds: 10
  timeoutSeconds: 10
{{- with .Values.envSecrets }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ . | quote }} }
  {{- end }}
{{- end }}
{{- end }}

{{- define "redeal.env" -}}
- name: REDEAL_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ include "redeal.tokenSecret" . | quote }}, key: token }
- { name: REDEAL_COORDINATOR, value: {{ include "redeal.coordinatorUrls" . | quote }} }
{{- range $name, $value := mergeOverwrite (dict "TMPDIR" "/scratch") .Values.env }}
- { name: {{ $name | quote }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }} }
{{- end }}
{{- end }}
