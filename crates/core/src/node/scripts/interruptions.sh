# shellcheck shell=bash disable=SC2154
# Runs `on_interruption`, once for each warning. A warning is a line of a reason, an id and a time.

warnings() {
  local at
  read_warnings
  at=$(setting warn_at)
  if [[ -n $at ]] && (($(date +%s) >= at)); then echo "block_end $at"; fi
}

heed_warnings() {
  local command reason id at
  command=$(setting on_interruption | base64 -d)
  [[ -n $command ]] || return 0
  while read -r reason id at; do
    if [[ -z $id ]] || grep -sqxF "$reason $id" "$state/warned"; then continue; fi
    echo "$reason $id" >>"$state/warned"
    echo "gpuform: running on_interruption, for $reason" >/dev/console
    # Google may begin to shut a spot node down as it warns of that, so the command ignores SIGTERM.
    (
      trap '' TERM
      (umask 077 && : >>"$logs/on_interruption.log")
      GPUFORM_INTERRUPTION=$reason GPUFORM_INTERRUPTION_AT=$at bash -lc "$command" >>"$logs/on_interruption.log" 2>&1
    ) </dev/null &
  done < <(warnings)
}

watch_warnings() {
  trap 'heed_warnings; wait; exit' TERM
  while true; do
    heed_warnings
    sleep $(((pause + 4) / 5))
  done
}
