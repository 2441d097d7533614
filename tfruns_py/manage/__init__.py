"""Changes what a store holds.

It offers `tag` for labels and corrections, `archive` and `space` for deleting, with what other runs
still have `needs` of, and `copy` and `merging` for whole runs, also in `zips`. The `importers` of
other tools' logs load apart.
"""

from tfruns_py.manage.archive import choose_purged, is_confirmed, purge_chosen
from tfruns_py.manage.copy import copy_selected
from tfruns_py.manage.space import plan_deletion
from tfruns_py.manage.tag import Change
