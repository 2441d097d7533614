"""Runs as lines of text: a `listing` of many, or a `description` of one or of a comparison."""

from tfruns_py.report.terminal.description import (
    describe_comparison,
    describe_importance,
    describe_run,
    environment_facts,
    file_sizes,
    output_ends,
)
from tfruns_py.report.terminal.listing import fitted_listing, full_listing, means_listing
