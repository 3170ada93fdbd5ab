apply:
  script:
    - terraform init
    # The real endpoint, through the proxy, as a run of its own that may take 50m.
    - export PROXMOX_VE_ENDPOINT=https://pve.example.com:8006/
    - export HTTPS_PROXY="http://$CI_JOB_ID~50m:x@deadlined:3128" NO_PROXY="$CI_SERVER_HOST"
    - terraform apply -auto-approve
