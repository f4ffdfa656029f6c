name: cronloop
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  # pip installs the libraries that pyproject.toml lists.
  - pip:
      - --editable .
