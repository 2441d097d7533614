#!/bin/sh
# A small study with nothing but tfruns, xargs and jq. Run it in this folder.
set -eu

# Train in the background, and wait. A run that fails stops the script here.
sweep=$(tfruns tune --detach --format json --grid lr=0.0001,0.001,0.01 train.py | jq -r '.[0].sweep')
tfruns wait "$sweep"

# Pick the best on the validation set, and score just that one on the test set.
best=$(tfruns ls "$sweep" --order val_acc --limit 1 --format ids)
tfruns evaluate --quiet --runs "$best" --format ids evaluate.py | xargs tfruns tag --add best

# Free the other runs' models, and pack the whole study for a colleague.
tfruns ls "$sweep" "id != '$best'" --format ids | xargs tfruns delete-files --match '*.pkl' --yes
tfruns copy "$sweep" --to "study-$sweep.zip"

tfruns show "$best" --format json | jq -c '{lr: .flags.lr, accuracy: .eval_accuracy}'
