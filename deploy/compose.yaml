# The proxy beside a CI runner. Set the url in compose/deadlined.yaml, then: docker compose up -d

services:
  deadlined:
    build: ..
    image: deadlined
    environment:
      DEADLINED_CONFIG: /etc/deadlined/deadlined.yaml
    volumes:
      # The directory, because a mounted file goes stale when an editor replaces it.
      - ./compose:/etc/deadlined:ro
      - state:/var/lib/deadlined
      - ca:/ca
    networks: [jobs]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # 10 s for the requests in flight and 5 s for the store.
    stop_grace_period: 20s

  runner:
    image: gitlab/gitlab-runner
    depends_on:
      deadlined: { condition: service_healthy }
    environment:
      PROXMOX_VE_ENDPOINT: https://deadlined:8006/
      PM_API_URL: https://deadlined:8006/api2/json
      PROXMOX_URL: https://deadlined:8006/api2/json
      PROXMOX_HOST: deadlined
      # The public roots and the proxy's CA.
      SSL_CERT_FILE: /ca/trust.pem
      CURL_CA_BUNDLE: /ca/trust.pem
      REQUESTS_CA_BUNDLE: /ca/trust.pem
    volumes:
      - ca:/ca:ro
      - runner:/etc/gitlab-runner
    networks: [jobs]
    restart: unless-stopped

# The fixed names are for containers that compose does not start, such as a Docker executor's jobs.
networks:
  jobs: { name: deadlined-jobs }

volumes:
  ca: { name: deadlined-ca }
  # The CA's key and the operations. Only the proxy mounts it.
  state:
  runner:
