manyforge merge "$WORK/output" --only "$ONLY" --partial --output "$WORK/own/$SHARD"
