#!/usr/bin/env bash
# Makes a git repository of the hosted kernels with 30 commits, tagged c1 to c30, for docs/regressions.md.
#
#   c7   reorders a product, which changes bits and is as accurate as before
#   c12  loses accuracy within the bound
#   c15  does not compile, until c16
#   c23  leaves the tail of each row unwritten
#
# Usage: history.sh NEW_FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
cd "$1"

# The same kernels give the same hashes, whatever the user's settings are.
export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE=2026-01-01T00:00Z GIT_COMMITTER_DATE=2026-01-01T00:00Z
export GIT_{AUTHOR,COMMITTER}_NAME=te-check GIT_{AUTHOR,COMMITTER}_EMAIL=te-check@example.invalid
git init --quiet --initial-branch main
cp -R "$here/../../kernels" "$here/suite.yaml" .

# Replaces the first occurrence.
edit() {
  local text
  text=$(<kernels/norm.cu)
  [[ $text == *"$1"* ]] || { echo "kernels/norm.cu has no \`$1\`" >&2 && exit 1; }
  printf '%s\n' "${text%%"$1"*}$2${text#*"$1"}" >kernels/norm.cu
}

for number in {1..30}; do
  case $number in
    1) subject="Add the kernels" ;;
    7)
      subject="Fold the scale into the weights"
      edit '* scale * weights[i]' '* (scale * weights[i])'
      ;;
    12)
      subject="Sum each row in one thread"
      edit 'row.pass(kept, fetch, [&](const Run<In>& x' 'const auto add = ([&](const Run<In>& x'
      edit 'part += i < count' 'sum += i < count'
      edit 'return row.sum(sum)' 'for (i64 col = 0; row.leads() && col < row.cols; col += kRun) {
      const Count count = run_count<kWhole>(row.cols - col);
      add(fetch(col, count), col, count);
    }
    return row.sum(sum)'
      ;;
    15)
      subject="Assert the number of rows"
      echo 'static_assert(kNormRows > 0);' >>kernels/norm.cu
      ;;
    16)
      subject="Take back the assertion"
      git checkout --quiet c14 -- kernels
      ;;
    23)
      subject="Store whole runs"
      edit 'col, run, count);' 'col, run, count / kRun * kRun);'
      ;;
    *)
      subject="Add note $number"
      echo "Note $number" >>NOTES
      ;;
  esac
  git add --all
  git commit --quiet --message "$subject"
  git tag "c$number"
done
