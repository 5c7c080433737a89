# Outlives every cluster. The head writes checkpoints here and serve.yaml reads the policy.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: volley-storage
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi
