"""A run or a comparison as one HTML page that needs nothing else."""

from tfruns_py.report.html.pages import comparison_page, run_page
