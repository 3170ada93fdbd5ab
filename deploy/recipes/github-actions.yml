on: workflow_dispatch
jobs:
  apply:
    runs-on: self-hosted # with terraform and deadlined installed
    env:
      PROXMOX_VE_ENDPOINT: https://pve.example.com:8006/
      PROXMOX_VE_API_TOKEN: ${{ secrets.PROXMOX_VE_API_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - run: terraform init
      - run: deadlined run --budget 10m --total 50m --ca-file pve-root-ca.pem -- terraform apply -auto-approve
