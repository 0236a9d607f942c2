apiVersion: 1
providers:
  - name: boxcar
    type: file
    options: {path: /dashboards}
