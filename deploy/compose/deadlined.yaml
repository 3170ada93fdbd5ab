# The proxy's config under compose.yaml. The image sets the state and export directories.
budgets:
  default: 30m
  rules:
    - match: { action: shutdown }
      budget: 3m
    - match: { action: clone }
      budget: 2h

# For jobs that name their run in HTTPS_PROXY.
connect: 0.0.0.0:3128

upstreams:
  pve:
    kind: proxmox
    listen: 0.0.0.0:8006
    # The name by which jobs reach the proxy.
    tls: { names: [deadlined] }
    url: https://pve.example.com:8006
    # A node's own certificate needs its CA. Copy /etc/pve/pve-root-ca.pem from a node to here:
    # ca_file: pve-root-ca.pem
