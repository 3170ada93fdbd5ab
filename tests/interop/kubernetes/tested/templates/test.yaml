apiVersion: v1
kind: Pod
metadata:
  name: check
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: check
