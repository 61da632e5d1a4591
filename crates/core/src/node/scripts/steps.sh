# shellcheck shell=bash disable=SC2154
# How each step of the boot has ended. Every check prints `ok`, `failed`, `running` or `skipped`,
# then its own name, and then any explanation.

# Step $1 leaves its exit status in the file $2. Its log is published only if $3 is set.
check_status() {
  if [[ ! -s $2 ]]; then
    echo "running $1"
  elif [[ $(<"$2") == 0 ]]; then
    echo "ok $1"
  else
    echo "failed $1 it exited with $(<"$2"), and its output is in $logs/$1.log"
    [[ -z $3 ]] || report_log "$1" <"$logs/$1.log"
  fi
}

check_script() {
  if [[ -e $state/script.started && ! -e $run/script.started && ! -s $state/script.status ]]; then
    echo "skipped startup_script a reboot ended it"
  else
    check_status startup_script "$state/script.status" "$(setting publish_logs)"
  fi
}

check_mig() {
  if systemctl is-failed --quiet gpuform-mig; then
    echo "failed mig the GPUs could not be divided"
    journalctl --boot --unit gpuform-mig --output cat | report_log mig
  elif systemctl is-active --quiet gpuform-mig && nvidia-smi -L | grep -q MIG; then
    echo "ok mig"
  else
    echo "running mig"
  fi
}

check_steps() {
  local step
  for step in $cloud_steps; do
    check_status "$step" "$run/$step.status" publish
  done
  [[ -z $has_mig ]] || check_mig
  [[ -z $has_script ]] || check_script
  # A script that has installed a driver may have asked for a reboot.
  [[ ! -e /run/systemd/shutdown/scheduled ]] || echo "running reboot"
}

# A NAT gateway is built only once its first nodes have been found, so they may boot before it. Any
# answer from `way_out_url` shows a way out. A firewall may never allow one, so the wait has an end.
await_way_out() {
  local round
  [[ -n $way_out_url && ! -e $state/way_out ]] && type -P curl >/dev/null || return 0
  for ((round = 0; round < way_out_rounds; round++)); do
    curl --silent --head --output /dev/null --max-time $((pause / 2 + 1)) "${GPUFORM_WAY_OUT_URL:-$way_out_url}" && break
    sleep $((pause / 2 + 1))
  done
  touch "$state/way_out"
}
