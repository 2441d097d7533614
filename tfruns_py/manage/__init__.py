"""Changes the runs in a store.

`tag` sets labels and corrections. `archive` and `space` delete runs and files, and `needs` says
which of those other runs depend on. `copy`, `merging` and `zips` move whole runs between stores.
`importers`, for other tools' logs, is imported separately.
"""

from tfruns_py.manage.archive import choose_purged, is_confirmed, purge_chosen
from tfruns_py.manage.copy import copy_selected
from tfruns_py.manage.space import plan_deletion
from tfruns_py.manage.tag import Change
