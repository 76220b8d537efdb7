#!/usr/bin/env bash
# Starts a single-node Slurm on loopback, and has it run ci/slurm.sh as a job array, and te-check under srun.
# Usage: ci/check-slurm.sh TE_CHECK
set -euo pipefail
te_check=$(realpath "${1:?usage: ci/check-slurm.sh TE_CHECK}")
ci=$(dirname "$(realpath "$0")")
fail() { echo "error: $*" >&2 && exit 2; }

((EUID == 0)) || fail "Slurm's daemons need root"
for program in slurmctld slurmd munged; do
  command -v "$program" >/dev/null || fail "run: apt-get install --no-install-recommends slurm-wlm munge"
done
# The daemons listen on the address of the host's name.
[[ $(getent ahostsv4 "$(hostname)") == 127.* ]] || fail "$(hostname) must resolve to a loopback address"

work=$(mktemp -d)
daemons=()
stop() {
  # munged goes last, because the others need it to shut down.
  for pid in "${daemons[@]}"; do { kill "$pid" && wait "$pid"; } || true; done
  rm -rf "$work"
}
trap stop EXIT
chmod 755 "$work"
cd "$work"
mkdir state spool
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge.sock
ProctrackType=proctrack/linuxproc
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=localhost CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF

start() {
  "$@" >>daemons.log 2>&1 &
  daemons=("$!" "${daemons[@]}")
}
await() {
  for _ in {1..60}; do
    "$@" && return
    sleep 1
  done
  fail "Slurm did not come up: $(tail daemons.log)"
}
is_idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }
mungekey --create --keyfile="$work/munge.key"
start munged --foreground --key-file="$work/munge.key" --socket="$work/munge.sock" \
  --pid-file="$work/munge.pid" --seed-file="$work/munge.seed"
await test -S munge.sock
start slurmctld -D
start slurmd -D -N localhost
await is_idle

cat >suite.yaml <<'SUITE'
tests:
  - {op: transpose, shape: {rows: [1, 17, 300], cols: [5, 64, 999]}}
  - {name: wrong, command: ["false"], estimate: 0.01}
SUITE
selection=(--suite suite.yaml --runner linux-cpu)
exits() {
  local code=0
  "${@:2}" || code=$?
  ((code == $1)) || fail "${*:2} exited with $code, not $1"
}
exits 1 "$te_check" run "${selection[@]}" --out whole
exits 1 "$ci/slurm.sh" "$te_check" 4 array "${selection[@]}"
python3 "$ci/compare_shards.py" whole array/merged --shards 4
exits 0 "$ci/slurm.sh" "$te_check" 2 gated "${selection[@]}" --baseline whole
exits 1 srun --ntasks=2 "$te_check" run "${selection[@]}"
exits 1 "$te_check" merge te-check-results --out tasks
python3 "$ci/compare_shards.py" whole tasks --shards 2
