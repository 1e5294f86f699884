# For a bare `dagster dev` in this folder. `evalgen ui` keeps its own instance in the project.
telemetry:
  enabled: false
