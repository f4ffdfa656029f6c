"""Drift detection: which measures changed, when, why and at what cost.

The package is pure computation: it reads neither files nor the system clock.

Modules use `import scipy`, which is fast because SciPy loads each submodule on first use.
"""

from cronloop.drift.detection import Detection, detect
from cronloop.drift.job_drift import Drift, ranked

__all__ = ["Detection", "Drift", "detect", "ranked"]
