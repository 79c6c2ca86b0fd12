# For `manyforge doctor`: download one small package, leaving the kept downloads aside.
"$FORGE/bin/micromamba" create --no-rc --yes --prefix "$SCRATCH/try" --file "$RECIPE/small.txt" \
    --ssl-verify "$RECIPE/ca.pem" >"$SCRATCH/log" 2>&1 || { tail -n 3 "$SCRATCH/log" && exit 1; }
