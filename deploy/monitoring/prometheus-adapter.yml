# Values for the prometheus-adapter chart. They publish the metric that the Boxcar chart scales on:
# the seconds that a request waits in a step's queue. An ensemble itself hands requests on at once.
rules:
  custom:
    - seriesQuery: nv_inference_queue_duration_us{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^nv_inference_queue_duration_us$, as: boxcar_queue_seconds}
      # Each GPU has its own series of a step, so they are summed before the division.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (
          sum by (<<.GroupBy>>, model) (
            rate(nv_inference_queue_duration_us{<<.LabelMatchers>>,model=~".+_(preprocess|backbone|postprocess|fused)(_g[0-9]+)?"}[1m])
          )
          / clamp_min(sum by (<<.GroupBy>>, model) (rate(nv_inference_request_success{<<.LabelMatchers>>}[1m])), 0.001)
        ) / 1e6
