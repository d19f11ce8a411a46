# One server on one volume:  docker compose -f docker/compose.yaml up --build
# Without GPSERVE_API_KEY a key is generated. To read it:
#   docker compose -f docker/compose.yaml exec gpserve cat api-key
name: gpserve

services:
  gpserve:
    build: ..
    image: gpserve
    ports: ["127.0.0.1:8000:8000"]
    environment:
      GPSERVE_API_KEY: ${GPSERVE_API_KEY:-}
      GPSERVE_PREDICT_KEY: ${GPSERVE_PREDICT_KEY:-}
    volumes: ["store:/var/lib/gpserve"]
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than GPSERVE_DRAIN_SECONDS.
    stop_grace_period: 35s
    restart: unless-stopped

volumes:
  store:
