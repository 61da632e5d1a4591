# shellcheck shell=bash disable=SC2034,SC2154
# What gpuform's agent has to know of Compute Engine.

# Google's guest agent adds and removes keys as the `ssh-keys` metadata changes.
cloud_manages_keys=1
# A persistent disk, which may be the boot disk, has the model `nvme_card-pd`.
local_disk_model='nvme_card[0-9]*'
# Google's own addresses can be reached with no NAT, so they show nothing.
way_out_url=http://security.ubuntu.com

fetch_notice() {
  ask_metadata /computeMetadata/v1/instance/attributes/gpuform-notice -H Metadata-Flavor:Google
}

nfs_options=hard,timeo=600,retrans=3,rsize=524288,wsize=524288,resvport,nconnect=2

install_lustre() {
  add_repository lustre https://us-apt.pkg.dev/doc/repo-signing-key.gpg \
    "https://us-apt.pkg.dev/projects/lustre-client-binaries lustre-client-ubuntu-$(os_release VERSION_CODENAME) main" || return
  install_packages "lustre-client-modules-$(uname -r)" lustre-client-utils ||
    install_packages dkms "linux-headers-$(uname -r)" lustre-client-modules-dkms lustre-client-utils
}

# Mounts the bucket whose URL is $1 on $2, in the mode $3.
mount_bucket() {
  if ! type -P gcsfuse; then
    add_repository gcsfuse https://packages.cloud.google.com/apt/doc/apt-key.gpg \
      "https://packages.cloud.google.com/apt gcsfuse-$(os_release VERSION_CODENAME) main" &&
      install_packages gcsfuse || return
  fi
  # Checkpoint writers rename folders, which gcsfuse refuses unless it is given a limit.
  detached gcsfuse -o "allow_other,$3" --implicit-dirs --rename-dir-limit 10000 --dir-mode 777 --file-mode 666 "${1#gs://}" "$2"
}

# Prints the secret whose name is $1.
read_secret() {
  local token name=$1
  [[ $name == */versions/* ]] || name+=/versions/latest
  if ! token=$(ask_metadata /computeMetadata/v1/instance/service-accounts/default/token -H Metadata-Flavor:Google | field access_token); then
    echo "the node has no service account" >&2
    return 1
  fi
  echo "header = \"authorization: Bearer $token\"" | ask_store https://secretmanager.googleapis.com "/v1/$name:access" | field payload.data:base64
}

# A maintenance event has no id, so the boot's stands for one: the event ends that boot.
read_warnings() {
  [[ $(ask_metadata /computeMetadata/v1/instance/preempted -H Metadata-Flavor:Google) != TRUE ]] || echo "spot reclaim"
  if [[ $(ask_metadata /computeMetadata/v1/instance/maintenance-event -H Metadata-Flavor:Google) == TERMINATE* ]]; then
    echo "maintenance $(</proc/sys/kernel/random/boot_id)"
  fi
}
