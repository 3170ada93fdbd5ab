# The service's config. Set the url and the budget, then: systemctl enable --now deadlined
#
# The service has a user of its own, so this file and those that it names must be readable by all.
# A kubeconfig or a key goes in through LoadCredential= instead: see docs/deploy.md.

# The two directories that the unit provides. They are named here for `ops` and `suggest` to find.
state_dir: /var/lib/deadlined
ca_export: /run/deadlined

budgets:
  default: 30m
  rules:
    - match: { action: shutdown }
      budget: 3m
    - match: { action: clone }
      budget: 2h

# For jobs whose endpoint is in their code, or that name their run in HTTPS_PROXY:
# connect: 127.0.0.1:3128

upstreams:
  pve:
    kind: proxmox
    listen: 127.0.0.1:8006
    url: https://pve.example.com:8006
    # A node's own certificate needs its CA. Copy /etc/pve/pve-root-ca.pem from a node to here:
    # ca_file: pve-root-ca.pem
