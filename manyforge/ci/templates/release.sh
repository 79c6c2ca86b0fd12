if [ -n "$(git ls-remote origin refs/heads/gh-pages)" ]; then
  git fetch --depth 1 origin gh-pages
  git checkout --quiet FETCH_HEAD
else
  git switch --quiet --orphan gh-pages
  touch .nojekyll && git add .nojekyll
fi
tag_in_url=$(python -c 'import os, urllib.parse as u; print(u.quote(os.environ["TAG"]))')
files="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$tag_in_url/{file}"
manyforge publish "$WORK/wheelhouse" whl --files-url "$files" --dry-run > /dev/null

# An immutable release takes no file once it is published, so it stays a draft until it has them all.
gh release view -- "$TAG" > /dev/null ||
  gh release create --draft --verify-tag --generate-notes -- "$TAG"
is_draft=$(gh release view --json isDraft --jq .isDraft -- "$TAG")
there=$(gh release view --json assets --jq '.assets[].name' -- "$TAG")
shopt -s nullglob
for file in "$WORK"/wheelhouse/*.{whl,tar.gz}; do
  if [ "$is_draft" = true ]; then  # an earlier try may have left half a file
    gh release upload --clobber -- "$TAG" "$file"
  elif grep -qxF -- "${file##*/}" <<< "$there"; then  # a released file never changes
    gh release download --pattern "${file##*/}" --output - -- "$TAG" | cmp - "$file"
  else
    gh release upload -- "$TAG" "$file"
  fi
done
if [ "$is_draft" = true ]; then
  gh release edit --draft=false -- "$TAG"
fi

address=$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url) ||
  address="https://${GITHUB_REPOSITORY%/*}.github.io/${GITHUB_REPOSITORY#*/}"
manyforge publish "$WORK/wheelhouse" whl --files-url "$files" --base-url "${address%/}/whl"
git add whl ':!whl/.manyforge-lock'
git diff --cached --quiet || git -c user.name=github-actions \
  -c user.email=github-actions@users.noreply.github.com commit --quiet -m "Add $TAG to the index"
git push origin HEAD:refs/heads/gh-pages
# A push with the workflow's own token may not start the site's build.
gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds" > /dev/null ||
  echo "::warning::In Settings > Pages, choose the branch gh-pages as the source."
