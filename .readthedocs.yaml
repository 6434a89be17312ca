version: 2

build:
  os: ubuntu-24.04
  tools:
    python: "3.13"
  jobs:
    install:
      # Dependency groups need pip 25.1. The atlas notebook runs on Dask.
      - python -m pip install "pip>=25.1"
      - python -m pip install --group docs ".[dask]"

sphinx:
  configuration: docs/conf.py
  fail_on_warning: true
