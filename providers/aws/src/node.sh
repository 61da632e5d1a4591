# shellcheck shell=bash disable=SC2034,SC2154
# What gpuform's agent has to know of EC2.

# cloud-init gives the keys to the image's default user, who is not `ubuntu` on every image. It
# names that user in its file for sudo.
login_user=$(grep -som 1 '^[a-z_][^ ]*' /etc/sudoers.d/90-cloud-init-users || echo 1000)
local_disk_model='Amazon EC2 NVMe Instance Storage'
way_out_url=http://checkip.amazonaws.com

# The Deep Learning images stripe the local disks themselves.
wait_for_local_disks() {
  if systemctl is-enabled --quiet dlami-nvme 2>/dev/null; then
    timeout 300 systemctl start dlami-nvme
  fi
}

# A notice is cut into tags, and the node can read its tags only while one is being delivered.
fetch_notice() {
  local token part=0 text=
  token=$(ask_metadata /latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') || return
  until [[ $text == *. ]]; do
    text+=$(ask_metadata "/latest/meta-data/tags/instance/gpuform-notice-$part" -H "X-aws-ec2-metadata-token: $token") || return
    part=$((part + 1))
  done
  echo "$text"
}

nfs_options=nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport

install_lustre() {
  add_repository fsx https://fsx-lustre-client-repo-public-keys.s3.amazonaws.com/fsx-ubuntu-public-key.asc \
    "https://fsx-lustre-client-repo.s3.amazonaws.com/ubuntu $(os_release VERSION_CODENAME) main" &&
    install_packages "lustre-client-modules-$(uname -r)"
}

# Mounts the bucket whose URL is $1 on $2, in the mode $3.
mount_bucket() {
  local flags=(--allow-delete --allow-overwrite --dir-mode 0777 --file-mode 0666) arch=x86_64
  [[ $3 == rw ]] || flags=(--read-only)
  if ! type -P mount-s3; then
    [[ $(uname -m) != aarch64 ]] || arch=arm64
    download "https://s3.amazonaws.com/mountpoint-s3-release/latest/$arch/mount-s3.deb" >"$state/mount-s3.deb" &&
      install_packages "$state/mount-s3.deb" || return
  fi
  detached mount-s3 --allow-other "${flags[@]}" "${1#s3://}" "$2"
}

# Prints the secret whose ARN is $1. curl reads the credentials from a pipe, where `ps` cannot.
read_secret() {
  local token path=/latest/meta-data/iam/security-credentials/ keys region
  token=(-H "X-aws-ec2-metadata-token: $(ask_metadata /latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60')")
  if ! keys=$(ask_metadata "$path$(ask_metadata $path "${token[@]}")" "${token[@]}"); then
    echo "the node has no role" >&2
    return 1
  fi
  region=$(cut -d: -f4 <<<"$1")
  printf 'user = "%s:%s"\nheader = "x-amz-security-token: %s"\n' \
    "$(field AccessKeyId <<<"$keys")" "$(field SecretAccessKey <<<"$keys")" "$(field Token <<<"$keys")" |
    ask_store "https://secretsmanager.$region.amazonaws.com" / --aws-sigv4 "aws:amz:$region:secretsmanager" \
      -H content-type:application/x-amz-json-1.1 -H x-amz-target:secretsmanager.GetSecretValue -d "{\"SecretId\":\"$1\"}" |
    field SecretString SecretBinary:base64
}

read_warnings() {
  local token
  token=(-H "X-aws-ec2-metadata-token: $(ask_metadata /latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60')")
  ask_metadata /latest/meta-data/spot/instance-action "${token[@]}" | json_objects | while read -r event; do
    echo "spot reclaim $(json_text time "$event")"
  done
  ask_metadata /latest/meta-data/events/maintenance/scheduled "${token[@]}" | json_objects | while read -r event; do
    [[ $(json_text State "$event") != active ]] || echo "maintenance $(json_text EventId "$event") $(json_text NotBefore "$event")"
  done
}
