# Throwaway CI guests (ids 9000 to 9999) lose power rather than hold up a destroy.
# Every other guest gets a clean failure instead.
budgets:
  default: 10m
  rules:
    - match: { action: shutdown, resource: "qemu/9???" }
      budget: 1m
      on_expiry: force_off
    - match: { action: shutdown }
      budget: 3m
    - match: { action: clone }
      budget: 30m
      on_expiry: cancel

upstreams:
  pve:
    kind: proxmox
    listen: 127.0.0.1:8006
    url: https://pve.example.com:8006
