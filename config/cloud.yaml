# AWS and Azure, through HTTPS_PROXY. A tunnel to anything but an upstream or a pass-through is refused.
connect:
  listen: 127.0.0.1:3128
  pass_through:
    - registry.terraform.io
    - releases.hashicorp.com
    - "*.amazonaws.com"          # STS, the state bucket, and every other AWS service
    - login.microsoftonline.com
    - graph.microsoft.com
    - "*.blob.core.windows.net"

budgets:
  default: 30m
  read: 4m                       # once set, a longer Retry-After on an Azure read fails at once
  rules:
    - match: { upstream: ec2, kind: update }
      budget: 5m
    - match: { upstream: azure, resource: "*/virtualnetworkgateways/*" }
      budget: 90m

upstreams:
  ec2:
    kind: ec2
    url: https://ec2.us-east-1.amazonaws.com
  azure:
    kind: azure
    url: https://management.azure.com
