# One vCenter, with budgets that suit most Terraform and Packer jobs.
budgets:
  default: 10m
  create: 30m
  rules:
    - match: { action: clone }
      budget: 1h
      on_expiry: cancel
    - match: { action: customization }
      budget: 15m
    - match: { action: migrate }
      budget: 2h
    - match: { action: import }
      budget: 2h

upstreams:
  vcenter:
    kind: vsphere
    listen: 127.0.0.1:8443
    url: https://vcenter.example.com
    # vCenter's own certificate needs its CA, from https://vcenter.example.com/certs/download.zip:
    # ca_file: vmca.pem
    options: { heal: true } # the default
