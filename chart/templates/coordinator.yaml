{{- $name := printf "%s-coordinator" (include "redeal.name" .) }}
{{- $host := printf "$(POD_NAME).%s" (include "redeal.coordinatorDomain" .) }}
{{- if ne (empty .Values.etcd.user) (empty .Values.etcd.passwordSecret) }}
{{- fail "etcd.user and etcd.passwordSecret go together" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  # Workers and clients find the leader by asking each coordinator, so each needs a name at all times.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "redeal.labels" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
  ports:
    - { name: grpc, port: 7450 }
    - { name: http, port: 7480 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.coordinator.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "redeal.labels" . | nindent 6 }}
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        {{- include "redeal.labels" . | nindent 8 }}
        app.kubernetes.io/component: coordinator
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{- toYaml .Values.coordinator.podAnnotations | nindent 8 }}
    spec:
      {{- include "redeal.pod" . | nindent 6 }}
      {{- include "redeal.placement" .Values.coordinator | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "redeal.labels" . | nindent 20 }}
                    app.kubernetes.io/component: coordinator
      containers:
        - name: coordinator
          {{- include "redeal.container" . | nindent 10 }}
          command: [redeal, coordinator]
          args:
            - --advertise=http://{{ $host }}:7450
            - --http=0.0.0.0:7480
            - {{ printf "--warehouse=%s" .Values.warehouse | quote }}
            - {{ printf "--etcd=%s" (join "," .Values.etcd.endpoints) | quote }}
            {{- range .Values.allowPaths }}
            - {{ printf "--allow-path=%s" . | quote }}
            {{- end }}
            {{- with .Values.shuffleStore }}
            - {{ printf "--shuffle-store=%s" . | quote }}
            {{- end }}
            {{- with .Values.metastore }}
            - {{ printf "--metastore=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.etcd.user }}
            - {{ printf "--etcd-user=%s" . | quote }}
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - --etcd-ca=/etcd-tls/ca.crt
            {{- end }}
            {{- if and .Values.etcd.tlsSecret .Values.etcd.clientCertificate }}
            - --etcd-cert=/etcd-tls/tls.crt
            - --etcd-key=/etcd-tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: REDEAL_LISTEN, value: "0.0.0.0:7450" }
            {{- with .Values.etcd.passwordSecret }}
            - name: REDEAL_ETCD_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ . | quote }}, key: password }
            {{- end }}
            {{- include "redeal.env" . | nindent 12 }}
          ports:
            - { name: grpc, containerPort: 7450 }
            - { name: http, containerPort: 7480 }
          resources: {{- toYaml .Values.coordinator.resources | nindent 12 }}
          volumeMounts:
            - { name: scratch, mountPath: /scratch }
            {{- if .Values.etcd.tlsSecret }}
            - { name: etcd-tls, mountPath: /etcd-tls, readOnly: true }
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - { name: scratch, emptyDir: {} }
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd-tls
          secret: { secretName: {{ . | quote }} }
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "redeal.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "redeal.labels" . | nindent 6 }}
      app.kubernetes.io/component: coordinator
