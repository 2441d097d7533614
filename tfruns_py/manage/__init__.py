"""Changes what a store holds: `tag`, `copy`, `archive`, and the `importers`, which load apart."""

from tfruns_py.manage.tag import apply_labels
