datasets:
  - path: {{ folder | toml }}
metrics:
  - type: uv-script
    kwargs:
      script_path: {{ (folder ~ "/metric.py") | toml }}
