# BOXCAR_MODEL=yolo.onnx docker compose up        on the GPU
# BOXCAR_MODEL=yolo.onnx docker compose up cpu    without one
# docker compose --profile monitoring up          with Prometheus, and Grafana on port 3000
# The page is then at http://localhost:8003. docs/deployment.md lists the variables.
name: boxcar

x-locked-down: &locked-down
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *locked-down
  init: true
  read_only: true
  working_dir: /model
  # The engine is built here, on the GPU that will run it. Later starts find it in the cache.
  entrypoint:
    - sh
    - -c
    - >-
      boxcar build "$$BOXCAR_MODEL" --out=/tmp/models --prefer-ensemble "$$@" &&
      exec boxcar serve /tmp/models --host=0.0.0.0 --http-port=8000 --grpc-port=8001 --metrics-port=8002
      --web-port=8003 $${BOXCAR_ALLOW_ORIGIN:+"--allow-origin=$$BOXCAR_ALLOW_ORIGIN"} --drain-seconds=30
    - boxcar
  environment:
    BOXCAR_MODEL: ${BOXCAR_MODEL:-facebook/detr-resnet-50}
    BOXCAR_API_KEY:
    BOXCAR_ALLOW_ORIGIN:
    HF_TOKEN:
  volumes:
    - ${BOXCAR_MODEL_DIR:-.}:/model:ro
    - cache:/cache
  tmpfs: ["/tmp:mode=1777"]
  shm_size: 4gb
  ports:
    - ${BOXCAR_HOST:-127.0.0.1}:8000:8000
    - ${BOXCAR_HOST:-127.0.0.1}:8001:8001
    - 127.0.0.1:8002:8002
    - ${BOXCAR_HOST:-127.0.0.1}:8003:8003
  networks:
    default:
      aliases: [boxcar]
  healthcheck:
    test:
      - CMD
      - python3
      - -Ic
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/v2/health/ready")
    interval: 5s
    timeout: 5s
    start_period: 30m
  stop_grace_period: 40s

services:
  gpu:
    <<: *server
    image: boxcar:0.2.0
    build: {context: ., dockerfile: deploy/Dockerfile, target: gpu}
    command: [--device=gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility, video]}

  cpu:
    <<: *server
    profiles: [cpu]
    image: boxcar:0.2.0-cpu
    build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}
    command: [--device=cpu]

  prometheus:
    <<: *locked-down
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *locked-down
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:  # a viewer with no account, so there is no default password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/boxcar.json
    volumes:
      - ./deploy/monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/boxcar.yml:ro
      - ./deploy/monitoring/grafana-provider.yml:/etc/grafana/provisioning/dashboards/boxcar.yml:ro
      - ./deploy/monitoring/dashboard.json:/dashboards/boxcar.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  cache:
  prometheus:
