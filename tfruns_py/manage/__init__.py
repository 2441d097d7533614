"""Changes what a store holds. It offers `tag`, `copy`, `archive`, and the `importers`."""

from tfruns_py.manage.importers.importing import import_table
from tfruns_py.manage.tag import apply_labels
