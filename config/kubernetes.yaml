# A cluster whose clients bring their own tokens. For a client certificate or an exec plugin,
# replace `url` with `kubeconfig: ~/.kube/config`, and the proxy lends that identity.
budgets:
  default: 10m
  delete: 5m
  rules:
    - match: { resource: "helm/*" }
      budget: 15m
    - match: { resource: "virtualmachineimages.harvesterhci.io/*", kind: create }
      budget: 1h
    - match: { resource: "jobs.batch/*/migrate-*" }
      budget: none

upstreams:
  cluster:
    kind: kubernetes
    listen: 127.0.0.1:6443
    url: https://cluster.example.com:6443
    options:
      hold_rollout_status: true
