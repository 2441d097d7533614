"""Keeps a set of runs in a folder or in S3. No other package knows which of the two it is.

`Store` has the methods for both. `locations` finds the store for a path or URL, `updates` reads
changed runs for the index, and `LiveSync` uploads a run while it trains.
"""

from tfruns_py.store.folder import Store, is_an_id, new_id, subfolders
from tfruns_py.store.locations import (
    bytes_freed,
    fetch,
    find_store,
    is_archived,
    is_costly_to_poll,
    is_url,
    local_folder,
    location_of,
    provenance_of,
    say_found,
    say_left_alone,
    store_above,
    store_at,
    store_of,
    store_to_read,
)
from tfruns_py.store.locks import has_locks, locked
from tfruns_py.store.s3.store import LiveSync
from tfruns_py.store.updates import Candidate, read_updates
