apiVersion: batch/v1
kind: Job
metadata: { name: apply }
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: deadlined
          image: deadlined # as you pushed it
          restartPolicy: Always # a sidecar: up before the job, and stopped after it
          env:
            - { name: DEADLINED_BUDGET, value: 10m }
            - { name: DEADLINED_PROXMOX, value: "https://pve.example.com:8006" }
            - { name: DEADLINED_FINGERPRINT, value: "the node certificate's SHA-256" }
          startupProbe:
            exec: { command: [deadlined, health] }
            periodSeconds: 1
            failureThreshold: 30
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/deadlined }
            - { name: ca, mountPath: /ca }
      containers:
        - name: job
          image: your-terraform-job
          env:
            - { name: PROXMOX_VE_ENDPOINT, value: "https://127.0.0.1:8006/" }
            - { name: SSL_CERT_FILE, value: /ca/trust.pem }
          volumeMounts:
            - { name: ca, mountPath: /ca, readOnly: true }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: ca, emptyDir: {} }
