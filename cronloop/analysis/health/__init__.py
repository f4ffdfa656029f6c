"""Health checks: problems of jobs and of the mesh other than load."""
