# One Proxmox VE cluster, with budgets that suit most Terraform and Packer jobs.
budgets:
  default: 10m
  create: 30m
  rules:
    - match: { action: shutdown }
      budget: 3m
    - match: { action: clone }
      budget: 2h
    # Packer waits for the agent while the OS installs.
    - match: { action: agent }
      budget: 1h
    - match: { action: download }
      budget: 1h
    - match: { action: backup }
      budget: none

upstreams:
  pve:
    kind: proxmox
    listen: 127.0.0.1:8006
    url: https://pve.example.com:8006
    # A node's own certificate needs its CA, which is /etc/pve/pve-root-ca.pem there:
    # ca_file: pve-root-ca.pem
