"""The HTML report: executes the notebooks on one audit and combines their output into one page."""
