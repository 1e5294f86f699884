load_from:
  - python_module: orchestration.definitions
