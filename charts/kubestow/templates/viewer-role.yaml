# Bind it to those who run `kubestow explain` and `kubestow top`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kubestow.metadata" (list . "-viewer") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
