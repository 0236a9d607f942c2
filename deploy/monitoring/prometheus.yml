global:
  scrape_interval: 5s
scrape_configs:
  - job_name: boxcar
    static_configs:
      - targets: ["boxcar:8002"]  # the network alias of both the gpu and the cpu service
