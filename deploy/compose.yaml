# First: docker compose run --rm coordinator fleet init --host fleet.example.org
services:
  coordinator:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    ports: ["8443:8443", "8883:8883"]
    volumes: ["state:/var/lib/wayside"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536
    healthcheck:
      test: [CMD, wayside, coordinator, check]
      interval: 30s
      start_period: 60s
    logging:
      driver: local

volumes:
  state:
