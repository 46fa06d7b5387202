git clone --quiet --no-local "$ROOT" clone && cd clone
git repack -adfq --window=250 --threads=4
git fsck --full
git log --patch --find-copies-harder | sha256sum
git blame README.md | sha256sum
