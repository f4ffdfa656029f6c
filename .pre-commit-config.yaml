# The hooks run the ruff in .venv, so that constraints.txt alone sets its version.
minimum_pre_commit_version: "4.4.0"
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude --fix
        language: unsupported # pre-commit's name for a program that it does not install
        types_or: [python, jupyter]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, jupyter, markdown]
        require_serial: true
